#include "tests/gpu/doubles/ptx_interpreter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>
#include <sstream>

#include "tests/gpu/doubles/simulated_machine.h"

namespace doubles {

// clang-format off
enum class PtxKernel::Operation {
  kMove, kAdd, kSubtract, kMultiply, kMultiplyAdd, kAnd, kOr, kXor, kShiftRight, kEqual, kNotEqual,
  kAtLeast, kToFloat, kAddFloats, kFusedMultiplyAdd, kExp2, kMatrixMultiplyAdd, kLoad, kStore,
  kAtomicAdd, kAtomicMin, kBranch, kReturn
};
// clang-format on

namespace {

float AsFloat(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
uint64_t BitsOf(float number) { return std::bit_cast<uint32_t>(number); }

// The low half of `bits`, which must be a normal number.
float AsHalf(uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10U & 31U);
  Require(exponent != 0 && exponent != 31, "a half-precision operand is not a normal number");
  const float size = std::ldexp(static_cast<float>(1024 + (bits & 1023U)), exponent - 25);
  return (bits & 0x8000U) != 0 ? -size : size;
}

std::vector<std::string> SplitTokens(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char c) { return std::strchr(",{}[]()", c) != nullptr; }, ' ');
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace

PtxKernel::PtxKernel(const std::string& text) {
  std::string code;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) code += line.substr(0, line.find("//")) + " ";
  const size_t body = code.find('{');
  const std::vector<std::string> head = SplitTokens(code.substr(0, body));
  for (size_t i = 0; i + 1 < head.size(); ++i) {
    if (head[i] == ".target") target_ = std::stoi(head[i + 1].substr(3));
    if (head[i] == ".entry") name_ = head[i + 1];
    if (head[i] == ".param")
      parameters_.emplace_back(IndexOf(head.at(i + 2)), head[i + 1] == ".u64" ? 8 : 4);
  }
  for (const char* special : {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"}) IndexOf(special);
  std::istringstream statements(code.substr(body));
  for (std::string statement; std::getline(statements, statement, ';');) AddStatement(statement);
}

size_t PtxKernel::IndexOf(const std::string& operand) {
  const auto [entry, added] = indices_.try_emplace(operand, first_values_.size());
  if (!added) return entry->second;
  // "0f" starts the bits of a float. Registers start with rubbish, as on a GPU.
  first_values_.push_back(operand.starts_with("0f") ? std::stoull(operand.substr(2), nullptr, 16)
                          : std::isdigit(operand[0]) != 0 ? std::stoull(operand, nullptr, 0)
                                                          : 0x7fc0dead);
  return entry->second;
}

void PtxKernel::AddStatement(std::string statement) {
  using enum Operation;
  // Each name is without its last part, which is the type.
  static const std::map<std::string, Operation> kOperations = {
      {"mov", kMove},
      {"ld.param", kMove},
      {"cvta.to.global", kMove},
      {"add", kAdd},
      {"sub", kSubtract},
      {"mul.lo", kMultiply},
      {"mul.wide", kMultiply},
      {"mad.lo", kMultiplyAdd},
      {"and", kAnd},
      {"or", kOr},
      {"xor", kXor},
      {"shr", kShiftRight},
      {"setp.eq", kEqual},
      {"setp.ne", kNotEqual},
      {"setp.ge", kAtLeast},
      {"cvt.rn.f32", kToFloat},
      {"add.rn", kAddFloats},
      {"fma.rn", kFusedMultiplyAdd},
      {"ex2.approx.ftz", kExp2},
      {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16", kMatrixMultiplyAdd},
      {"ld.global", kLoad},
      {"st.global", kStore},
      {"red.global.add", kAtomicAdd},
      {"red.global.min", kAtomicMin},
      {"bra", kBranch},
      {"ret", kReturn}};
  std::vector<std::string> tokens = SplitTokens(std::move(statement));
  if (tokens.empty() || tokens[0] == ".reg") return;
  auto token = tokens.begin();
  if (token->ends_with(':')) {
    const size_t label = IndexOf(token->substr(0, token->size() - 1));
    first_values_[label] = instructions_.size();
    ++token;
  }
  const size_t guard = IndexOf(token->starts_with('@') ? (token++)->substr(1) : "1");
  const auto known = kOperations.find(token->substr(0, token->rfind('.')));
  Require(known != kOperations.end(), "an instruction that the double does not know");
  Instruction instruction = {known->second,
                             token->ends_with("64") || token->starts_with("mul.wide"), guard};
  for (++token; token != tokens.end(); ++token) {
    const size_t plus = token->find('+');
    if (plus != std::string::npos) instruction.offset = std::stoull(token->substr(plus + 1));
    instruction.operands.push_back(IndexOf(token->substr(0, plus)));
  }
  instructions_.push_back(std::move(instruction));
}

std::vector<uint64_t> PtxKernel::ReadArguments(void** pointers) const {
  std::vector<uint64_t> arguments(parameters_.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    std::memcpy(&arguments[i], pointers[i], parameters_[i].second);
  return arguments;
}

uint64_t PtxKernel::Run(const PtxLaunch& launch) const {
  std::vector<uint64_t> start = first_values_;
  for (size_t i = 0; i < parameters_.size(); ++i) start[parameters_[i].first] = launch.arguments[i];
  start[indices_.at("%ntid.x")] = launch.threads;
  start[indices_.at("%nctaid.x")] = launch.blocks;
  const size_t thread_index = indices_.at("%tid.x");
  const size_t block_index = indices_.at("%ctaid.x");
  uint64_t first_count = 0;
  std::vector<uint64_t> values;
  for (unsigned i = 0; i < launch.blocks * launch.threads; ++i) {
    values = start;
    values[thread_index] = i % launch.threads;
    values[block_index] = i / launch.threads;
    const uint64_t count = RunThread(launch, values, launch.flips_a_stored_bit && i == 300);
    if (i == 0) first_count = count;
  }
  return first_count;
}

uint64_t PtxKernel::RunThread(const PtxLaunch& launch, std::vector<uint64_t>& values,
                              bool flip) const {
  uint64_t count = 0;
  for (size_t next = 0;; ++count) {
    const Instruction& instruction = instructions_.at(next++);
    if (values[instruction.guard] == 0) continue;
    const auto operand = [&](size_t i) -> uint64_t& { return values[instruction.operands[i]]; };
    const auto number = [&](size_t i) { return AsFloat(operand(i)); };
    const size_t bytes = instruction.wide ? 8 : 4;
    const auto memory = [&](size_t i) {
      return launch.view(operand(i) + instruction.offset, bytes);
    };
    uint64_t result = 0;
    switch (instruction.operation) {
      using enum Operation;
      // clang-format off
      case kMove: result = operand(1); break;
      case kAdd: result = operand(1) + operand(2); break;
      case kSubtract: result = operand(1) - operand(2); break;
      case kMultiply: result = operand(1) * operand(2); break;
      case kMultiplyAdd: result = operand(1) * operand(2) + operand(3); break;
      case kAnd: result = operand(1) & operand(2); break;
      case kOr: result = operand(1) | operand(2); break;
      case kXor: result = operand(1) ^ operand(2); break;
      case kShiftRight: result = operand(1) >> operand(2); break;
      case kEqual: result = operand(1) == operand(2) ? 1 : 0; break;
      case kNotEqual: result = operand(1) != operand(2) ? 1 : 0; break;
      case kAtLeast: result = operand(1) >= operand(2) ? 1 : 0; break;
      case kToFloat: result = BitsOf(static_cast<float>(operand(1))); break;
      case kAddFloats: result = BitsOf(number(1) + number(2)); break;
      case kExp2: result = BitsOf(std::exp2(number(1))); break;
      case kLoad: std::memcpy(&result, memory(1), bytes); break;
      case kBranch: next = operand(0); continue;
      case kReturn: return count;
      // clang-format on
      case kFusedMultiplyAdd:
        result = BitsOf(std::fma(number(1), number(2), number(3))) ^
                 (launch.skews_multiply_adds ? 1U : 0U);
        Require(std::isfinite(AsFloat(result)), "the load has overflowed, which would hide errors");
        break;
      case kMatrixMultiplyAdd:
        for (size_t i = 0; i < 4; ++i) {
          const float product = AsHalf(operand(4 + i / 2)) * AsHalf(operand(6) >> (i % 2 * 16));
          operand(i) = BitsOf(product + number(7 + i));
        }
        continue;
      case kStore:
        result = operand(1) ^ (flip ? 1U : 0U);
        std::memcpy(memory(0), &result, bytes);
        continue;
      case kAtomicAdd:
        *static_cast<uint64_t*>(memory(0)) += operand(1);
        continue;
      case kAtomicMin: {
        uint64_t& word = *static_cast<uint64_t*>(memory(0));
        word = std::min(word, operand(1));
        continue;
      }
    }
    operand(0) = instruction.wide ? result : result & UINT32_MAX;
  }
}

}  // namespace doubles
