// What a fork server is given to import, in one run and in the next.
#include "launcher/preload/preload_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster::launcher {
namespace {

using ::testing::ElementsAre;

preload::Module ModuleNamed(const std::string& name) {
  preload::Module module;
  module.set_name(name);
  return module;
}

preload::Refusal RefusalOf(const std::string& name, const std::string& reason) {
  preload::Refusal refusal;
  refusal.set_module(name);
  refusal.set_culprit(name);
  refusal.set_reason(reason);
  refusal.set_file(name + ".py");
  return refusal;
}

// Returns the next imports, each with its variables in brackets.
std::string TakeImports(PreloadPlan& plan) {
  const preload::Command::Import imports = plan.TakeImports().value_or(preload::Command::Import());
  return absl::StrJoin(imports.modules(), " ", [](std::string* out, const preload::Module& each) {
    absl::StrAppend(out, each.name(), "[", absl::StrJoin(each.variables(), ","), "]");
  });
}

TEST(PreloadPlan, GivesEachServerEachModuleOnceInTheOrderOfTheFirstImports) {
  PreloadPlan plan({}, {"script", {}}, {});
  plan.OnImported(ModuleNamed("torch"));
  EXPECT_EQ(TakeImports(plan), "torch[]");
  plan.OnImported(ModuleNamed("numpy"));
  plan.OnImported(ModuleNamed("torch"));
  plan.OnImported(ModuleNamed("not a name"));
  EXPECT_EQ(TakeImports(plan), "numpy[]");
  EXPECT_EQ(TakeImports(plan), "");
  plan.OnNewServer();
  EXPECT_EQ(TakeImports(plan), "torch[] numpy[]");
}

TEST(PreloadPlan, AddsNothingToAList) {
  PreloadPlan plan({"torch"}, {"script", {}}, {});
  plan.OnImported(ModuleNamed("numpy"));
  EXPECT_EQ(TakeImports(plan), "torch[]");
}

TEST(PreloadPlan, KeepsARefusalUntilTheScriptChangesAndThenGoesByTheScriptsText) {
  PreloadPlan first({}, {"old", {"MODE"}}, {});
  first.OnImported(ModuleNamed("torch"));
  first.OnImported(ModuleNamed("logger"));
  first.OnRefusal(RefusalOf("logger", "starts a thread"));
  PreloadPlan same({}, {"old", {"MODE"}}, first.Remember());
  EXPECT_EQ(TakeImports(same), "torch[]");
  PreloadPlan changed({}, {"new", {"MODE"}}, first.Remember());
  EXPECT_EQ(TakeImports(changed), "torch[MODE] logger[MODE]");
}

TEST(PreloadPlan, GivesOneLineForThePartsOfAPackageThatHaveTheSameReason) {
  PreloadPlan plan({}, {"script", {}}, {});
  EXPECT_EQ(plan.TakeLine(RefusalOf("jaxlib.utils", "reads LEVEL")),
            "`jaxlib.utils` is not preloaded, since it reads LEVEL");
  EXPECT_FALSE(plan.TakeLine(RefusalOf("jaxlib.cpu", "reads LEVEL")));
  EXPECT_TRUE(plan.TakeLine(RefusalOf("jaxlib.cpu", "starts a thread")));
  EXPECT_TRUE(plan.TakeLine(RefusalOf("jax", "reads LEVEL")));
}

TEST(FindAssignedVariables, FindsAssignmentsAndNotReads) {
  EXPECT_THAT(FindAssignedVariables(R"(
      os.environ["A"] = "1"; os.environ['B'] += ":x"; os.environ.setdefault("C", "1")
      if os.environ["D"] == "1": print(os.getenv("E"), os.environ["F"]))"),
              ElementsAre("A", "B", "C"));
}

}  // namespace
}  // namespace muster::launcher
