#include "check/deep/error_counters.h"

#include <fcntl.h>
#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "check/common/network_predicates.h"
#include "check/probes/rdma_ports.h"
#include "gpu/cuda_driver.h"
#include "gpu/nvml.h"

namespace muster::check {
namespace {

constexpr const char* kXidCounters = "Xid lines";
// The kernel keeps at most 32 MiB.
constexpr size_t kKernelLogBytesMax = size_t{64} << 20;
// The Xids for which NVIDIA's catalogue prescribes a reset, a reboot or a repair. The others are
// mostly faults of programs.
constexpr std::array kFatalXids = {46, 48, 62, 64, 74, 79, 95, 119, 120, 140, 143};

void AddCounter(const std::string& name, uint64_t value, bool fatal, Counters& counters) {
  Counters::Counter& counter = *counters.add_counters();
  counter.set_name(name);
  counter.set_value(value);
  counter.set_fatal(fatal);
}

void ReadNvlinkCounters(const gpu::Nvml& nvml, nvmlDevice_st* card, Counters& counters) {
  for (unsigned link = 0; link < gpu::kNvmlLinksMax; ++link) {
    const auto add = [&](const char* what, uint64_t value, bool fatal) {
      AddCounter(absl::StrCat("link ", link, " ", what), value, fatal, counters);
    };
    for (const auto& [kind, what] :
         {std::pair(gpu::kNvmlLinkRecoveries, "recoveries"),
          std::pair(gpu::kNvmlLinkReplays, "replays"),
          std::pair(gpu::kNvmlLinkControlCrcErrors, "control CRC errors"),
          std::pair(gpu::kNvmlLinkDataCrcErrors, "data CRC errors")}) {
      if (gpu::NvmlCount value = 0; gpu::CallNvml(nvml.nvmlDeviceGetNvLinkErrorCounter, card, link,
                                                  kind, &value) == gpu::kNvmlSuccess) {
        add(what, value, kind == gpu::kNvmlLinkRecoveries);
      }
    }
    for (const auto& [field, what] :
         {std::pair(gpu::kNvmlFieldLinkRecoveries, "recovery events"),
          std::pair(gpu::kNvmlFieldLinkReceiveErrors, "receive errors")}) {
      if (uint64_t value = 0; nvml.ReadField(card, field, link, value) == gpu::kNvmlSuccess)
        add(what, value, field == gpu::kNvmlFieldLinkRecoveries);
    }
  }
  if (counters.counters().empty()) counters.set_skipped("NVML has no such counters for this GPU");
}

absl::StatusOr<std::string> ReadKernelLog() {
  const Fd log(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!log.valid()) return Failure("/dev/kmsg cannot be read: " + ErrnoText(errno));
  std::string text;
  std::array<char, 8192> record{};
  while (text.size() < kKernelLogBytesMax) {
    const ssize_t got = read(log.get(), record.data(), record.size());
    if (got > 0) text.append(record.data(), static_cast<size_t>(got));
    // EPIPE means that a record was overwritten before it was read, and EAGAIN means that all
    // records have been read.
    if (got == 0 || (got < 0 && errno != EPIPE)) break;
  }
  if (text.empty()) return Failure("/dev/kmsg is empty here");
  return text;
}

Counters ReadPortCounters() {
  Counters counters;
  counters.set_name("RDMA port errors");
  for (const auto& [port, folder] : ListRdmaPorts()) {
    if (!IsActive(port)) continue;
    for (const auto& [file, fatal] :
         {std::pair("link_downed", true), std::pair("link_error_recovery", true),
          std::pair("symbol_error", false), std::pair("port_rcv_errors", false),
          std::pair("local_link_integrity_errors", false)}) {
      if (uint64_t value = 0;
          absl::SimpleAtoi(ReadFile(folder / "counters" / file).value_or(""), &value))
        AddCounter(absl::StrCat(port.name(), " ", file), value, fatal, counters);
    }
  }
  if (counters.counters().empty()) counters.set_skipped("no active port has such counters");
  return counters;
}

// Finds the Xid errors of the GPU at `bus_id` in `kernel_log`, which holds the records of
// /dev/kmsg. Returns one counter for each Xid. Its value is one more than the sequence number of
// the last record with that Xid, which, unlike a count, rises even while the kernel drops old
// records.
Counters FindXids(absl::string_view kernel_log, absl::string_view bus_id) {
  // A record is "LEVEL,NUMBER,TIME,FLAGS;TEXT". The driver leaves the function out of the bus id,
  // and may add a MIG instance.
  static const RE2 kXid(R"(^\d+,(\d+),[^;]*;NVRM: Xid \((?:PCI:)?([0-9a-fA-F:]+)[^)]*\): (\d+))");
  std::map<int, uint64_t> last_records;
  for (const absl::string_view line : absl::StrSplit(kernel_log, '\n')) {
    uint64_t record = 0;
    std::string device;
    int xid = 0;
    if (RE2::PartialMatch(std::string(line), kXid, &record, &device, &xid) &&
        absl::StartsWithIgnoreCase(bus_id, device + ".")) {
      last_records[xid] = record + 1;
    }
  }
  Counters counters;
  counters.set_name(kXidCounters);
  counters.set_xids(true);
  for (const auto& [xid, record] : last_records) {
    AddCounter(absl::StrCat("Xid ", xid), record,
               std::find(kFatalXids.begin(), kFatalXids.end(), xid) != kFatalXids.end(), counters);
  }
  return counters;
}

}  // namespace

absl::Status ReadGpuCounters(google::protobuf::RepeatedPtrField<Counters>& counters) {
  MUSTER_ASSIGN_OR_RETURN(const auto cuda, gpu::CudaDriver::Load());
  MUSTER_ASSIGN_OR_RETURN(const std::vector<gpu::Gpu> gpus, cuda.ListGpus());
  MUSTER_ASSIGN_OR_RETURN(const gpu::Nvml nvml, gpu::Nvml::Load());
  for (const gpu::Gpu& listed : gpus) {
    gpu::NvmlGpu found;
    int code = nvml.Find(listed.uuid, found);
    Counters& links = *counters.Add();
    links.set_name(kGpuCounters[0]);
    links.set_uuid(found.uuid);
    gpu::NvmlCount errors = 0;
    if (code == gpu::kNvmlSuccess) {
      ReadNvlinkCounters(nvml, found.card, links);
      code = gpu::CallNvml(nvml.nvmlDeviceGetTotalEccErrors, found.card, gpu::kNvmlUncorrected,
                           gpu::kNvmlVolatile, &errors);
    } else {
      links.set_skipped(nvml.Explain(code));
    }
    Counters& memory = *counters.Add();
    memory.set_name(kGpuCounters[1]);
    memory.set_uuid(found.uuid);
    AddCounter("uncorrected errors", errors, /*fatal=*/true, memory);
    if (code != gpu::kNvmlSuccess) memory.set_skipped(nvml.Explain(code));
  }
  return absl::OkStatus();
}

std::vector<Counters> ReadKernelCounters(const Node& node) {
  std::vector<Counters> all = {ReadPortCounters()};
  const absl::StatusOr<std::string> log = ReadKernelLog();
  for (uint32_t index = 0; const Gpu& card : node.gpus()) {
    Counters& xids = all.emplace_back(FindXids(log.value_or(""), card.bus_id()));
    xids.set_gpu(index++);
    if (!log.ok()) xids.set_skipped(std::string(log.status().message()));
  }
  return all;
}

}  // namespace muster::check
