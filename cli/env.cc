// `muster env`.
#include <map>

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/error.h"
#include "base/text.h"
#include "base/this_host.h"
#include "cli/client_flags.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace muster::cli {

absl::Status Environment(Invocation& invocation) {
  Parser parser(invocation,
                {"",
                 "Prints the variables that send an unchanged PyTorch script, or torchrun, to the\n"
                 "store. A named job gets a port of its own, so that several can run at once.",
                 "eval \"$(muster env)\"; RANK=0 WORLD_SIZE=2 python train.py\n"
                 "eval \"$(muster env --job llama)\"; torchrun --nnodes 2 --node-rank 0 train.py"});
  const ClientFlags flags(parser, "the store");
  MUSTER_RETURN_IF_ERROR(parser.Parse(0, 0).status());
  MUSTER_ASSIGN_OR_RETURN(Client client, flags.Connect());
  MUSTER_ASSIGN_OR_RETURN(const int port, client.TorchPort());
  MUSTER_ASSIGN_OR_RETURN(Endpoint endpoint, Endpoint::Parse(client.address()));
  endpoint.port = static_cast<uint16_t>(port);

  const std::map<std::string, std::string> variables = {
      {"MUSTER_ADDR", client.address()},
      {"MUSTER_JOB", client.job()},
      {"MASTER_ADDR", endpoint.host},
      {"MASTER_PORT", absl::StrCat(port)},
      // Keeps rank 0 from hosting a store. Up to torch 2.5 it needs the next one too.
      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
      {"TORCHELASTIC_RESTART_COUNT", Env("TORCHELASTIC_RESTART_COUNT").value_or("0")},
      {"PET_RDZV_ENDPOINT", endpoint.ToString()},
      {"PET_RDZV_CONF", "is_host=0"},
  };
  if (invocation.json) return PrintIfJson(invocation, "variables", variables);
  std::string text;
  for (const auto& [name, value] : variables) {
    absl::StrAppend(&text, "export ", name, "=", ShellWord(value), "\n");
  }
  return Print(text);
}

}  // namespace muster::cli
