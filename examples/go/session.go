// A minimal session: it makes one call at a time, from one goroutine, and does not reconnect.
// store.proto describes how a client resumes after its stream breaks.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"time"

	pb "example/muster/v1"
)

// The store counts as gone once this many of its heartbeats have failed to come.
const missedHeartbeatsMax = 4

type session struct {
	requests chan *pb.Request
	replies  chan *pb.Reply
	// Closed when the stream has ended, after err has been set.
	ended  chan struct{}
	err    error
	lastID uint64
}

func openSession(ctx context.Context, store pb.StoreClient, job string) (*session, error) {
	ctx, cancel := context.WithCancel(ctx)
	helloDeadline := time.AfterFunc(timeout, cancel)
	defer helloDeadline.Stop()
	stream, err := store.Session(ctx)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	hello := &pb.HelloRequest{ClientId: make([]byte, 16), Job: job, Protocol: 1, Heartbeats: true,
		Process: &pb.Process{Host: host, Pid: uint32(os.Getpid())}}
	if _, err := rand.Read(hello.ClientId); err != nil {
		return nil, err
	}
	// If a Send fails, Recv returns the reason.
	stream.Send(&pb.Request{Id: 1, Op: &pb.Request_Hello{Hello: hello}})
	reply, err := checked(stream.Recv())
	if err != nil {
		return nil, err
	}
	s := &session{requests: make(chan *pb.Request), replies: make(chan *pb.Reply, 1),
		ended: make(chan struct{}), lastID: 1}
	interval := reply.Hello.HeartbeatInterval.AsDuration()
	go s.write(stream, interval)
	go func() {
		s.err = s.read(stream, interval, cancel)
		close(s.ended)
	}()
	return s, nil
}

// call sends a request, and waits for its reply.
func (s *session) call(request *pb.Request) (*pb.Reply, error) {
	// The store keeps each reply until it is acknowledged.
	request.Acknowledged = []uint64{s.lastID}
	s.lastID++
	request.Id = s.lastID
	select {
	case s.requests <- request:
	case <-s.ended:
	}
	if reply, ok := <-s.replies; ok {
		return reply, nil
	}
	<-s.ended
	return nil, s.err
}

// write is the only sender, since a gRPC stream allows only one.
func (s *session) write(stream pb.Store_SessionClient, interval time.Duration) {
	heartbeats := time.Tick(interval)
	for {
		select {
		case request := <-s.requests:
			stream.Send(request)
		case <-heartbeats:
			stream.Send(&pb.Request{Heartbeat: &pb.Heartbeat{}})
		case <-s.ended:
			return
		}
	}
}

// read hands each call its reply, and returns why the stream ended.
func (s *session) read(stream pb.Store_SessionClient, interval time.Duration, cancel func()) error {
	defer close(s.replies)
	var transferTime time.Duration
	for {
		silence := time.AfterFunc(missedHeartbeatsMax*interval+transferTime, cancel)
		if interval == 0 {
			silence.Stop()
		}
		reply, err := stream.Recv()
		if interval > 0 && !silence.Stop() {
			return errors.New("the store has stopped answering")
		}
		if err != nil {
			return err
		}
		transferTime = time.Duration(reply.Heartbeat.GetNextBytes()/(128<<10)) * time.Second
		switch {
		case reply.Heartbeat != nil:
		case reply.Ping:
			// Another process claims this one's rank, and gets it unless this one answers.
			s.requests <- &pb.Request{Op: &pb.Request_Pong{Pong: &pb.Pong{}}}
		case reply.Progress != nil:
			log.Print("waiting: ", reply.Progress.Message)
		default:
			s.replies <- reply
		}
	}
}
