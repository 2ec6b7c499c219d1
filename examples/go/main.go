// A client of a muster store in Go, which needs only the code that protoc generates from store.proto.
// It uses keys and a barrier through unary calls, and then joins the job through a session.
//
// docs/other-languages.md says how to build it. Start one for each rank, with MUSTER_ADDR,
// MUSTER_TOKEN, MUSTER_JOB, RANK and WORLD_SIZE set.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "example/muster/v1"
)

const (
	// gRPC's default limit of 4 MiB is less than a value may have.
	replyBytesMax = 1 << 30
	// The store answers a call when its timeout runs out, and says who is missing.
	timeout = time.Minute
)

// checked turns a reply's Error, which comes under the gRPC status OK, into a Go error.
func checked(reply *pb.Reply, err error) (*pb.Reply, error) {
	if err != nil || reply.Error == nil {
		return reply, err
	}
	text := reply.Error.Message
	for _, note := range reply.Error.Notes {
		text += "\n  note: " + note
	}
	if reply.Error.Hint != "" {
		text += "\n  hint: " + reply.Error.Hint
	}
	return nil, errors.New(text)
}

func must(reply *pb.Reply, err error) *pb.Reply {
	if reply, err = checked(reply, err); err != nil {
		log.Fatal("error: ", err)
	}
	return reply
}

func numberFrom(variable string) uint32 {
	number, err := strconv.ParseUint(os.Getenv(variable), 10, 32)
	if err != nil {
		log.Fatalf("error: %s must be a whole number", variable)
	}
	return uint32(number)
}

func useUnaryCalls(ctx context.Context, store pb.StoreClient, job string, rank, worldSize uint32) {
	// The gRPC deadline is only for a store that does not answer at all.
	ctx, cancel := context.WithTimeout(ctx, 3*timeout)
	defer cancel()
	key := []byte("vocabulary")
	if rank == 0 {
		entry := &pb.Entry{Key: key, Value: make([]byte, 5<<20)}
		must(store.Set(ctx, &pb.SetRequest{Job: job, Entries: []*pb.Entry{entry}}))
	}
	got := must(store.Get(ctx, &pb.KeysRequest{
		Job: job, Keys: [][]byte{key}, Timeout: durationpb.New(timeout)}))
	fmt.Printf("rank %d read %d bytes\n", rank, len(got.Values[0]))

	// A caller that states its rank is a guest, which need not join.
	must(store.Barrier(ctx, &pb.CollectiveRequest{
		Job: job, Name: "loaded", Rank: &rank, WorldSize: worldSize, Timeout: durationpb.New(timeout)}))
}

func useSession(ctx context.Context, store pb.StoreClient, job string, rank, worldSize uint32) {
	session, err := openSession(ctx, store, job)
	if err != nil {
		log.Fatal("error: ", err)
	}
	me := must(session.call(&pb.Request{Op: &pb.Request_Join{Join: &pb.JoinRequest{
		World: &pb.World{Min: worldSize}, Position: &rank, Timeout: durationpb.New(timeout)}}})).Membership
	// If a member dies, the others' collectives now fail at once, and name it.
	must(session.call(&pb.Request{Op: &pb.Request_Barrier{Barrier: &pb.CollectiveRequest{
		Name: "ready", Timeout: durationpb.New(timeout)}}}))
	fmt.Printf("rank %d of %d is ready in attempt %d\n", me.Rank, me.WorldSize, me.Attempt)
	must(session.call(&pb.Request{Op: &pb.Request_Goodbye{Goodbye: &pb.Empty{}}}))
}

func main() {
	log.SetFlags(0)
	job, rank, worldSize := os.Getenv("MUSTER_JOB"), numberFrom("RANK"), numberFrom("WORLD_SIZE")
	connection, err := grpc.Dial(os.Getenv("MUSTER_ADDR"), grpc.WithInsecure(), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(replyBytesMax)))
	if err != nil {
		log.Fatal("error: ", err)
	}
	defer connection.Close()
	ctx := metadata.AppendToOutgoingContext(context.Background(),
		"authorization", "Bearer "+os.Getenv("MUSTER_TOKEN"))
	store := pb.NewStoreClient(connection)
	useUnaryCalls(ctx, store, job, rank, worldSize)
	useSession(ctx, store, job, rank, worldSize)
}
