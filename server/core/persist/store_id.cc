#include "server/core/persist/store_id.h"
#include "server/core/common/state.pb.h"

namespace muster::core {

PersistentRecord StoreIdRecord(Context& context) {
  return {context.changes, {RecordKind::kStore, "", ""}, [&context] {
            state::Store saved;
            saved.set_id(context.options.store_id);
            return saved.SerializeAsString();
          }};
}

absl::StatusOr<std::string> SavedStoreId(const std::vector<Record>& records) {
  for (const Record& record : records) {
    if (state::Store saved; record.id.kind == RecordKind::kStore && record.value &&
                            saved.ParseFromString(*record.value)) {
      return saved.id();
    }
  }
  return absl::DataLossError("the record of the store's id is missing");
}

}  // namespace muster::core
