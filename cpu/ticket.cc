#include "cpu/ticket.h"

#include <cstring>
#include <utility>

#include "tbe/internal/lookup/request_arrays.h"
#include "tbe/status_macros.h"

namespace tbe::cpu {
namespace {

class CpuTicket final : public TicketBackend {
 public:
  explicit CpuTicket(std::shared_ptr<Allocator> allocator) : allocator_(std::move(allocator)) {}

  absl::StatusOr<void*> ReserveResult(int64_t bytes) override {
    TBE_RETURN_IF_ERROR(Reserve(result_, bytes));
    return result_.data();
  }

  absl::Status TakeRequest(Request& request) override {
    const auto room = [](const IndexSpan& array) { return (array.bytes() + 7) / 8 * 8; };
    int64_t bytes = 0;
    TBE_RETURN_IF_ERROR(ForEachArray(request, [&](const char* /*name*/, IndexSpan& array) {
      bytes += room(array);
      return absl::OkStatus();
    }));
    TBE_RETURN_IF_ERROR(Reserve(request_, bytes));
    uint8_t* next = request_.data();
    return ForEachArray(request, [&](const char* /*name*/, IndexSpan& array) {
      array.data = array.size != 0 ? std::memcpy(next, array.data, array.bytes()) : nullptr;
      next += room(array);
      return absl::OkStatus();
    });
  }

  absl::Status Copy(const OutputRegion& to, const FinishOptions& /*options*/) override {
    const int64_t row_bytes = to.columns * to.element_bytes;
    for (int64_t row = 0; row < to.rows; ++row) {
      std::memcpy(static_cast<uint8_t*>(to.data) + row * to.stride * to.element_bytes,
                  result_.data() + row * row_bytes, row_bytes);
    }
    return absl::OkStatus();
  }

 private:
  // A buffer that grows takes a quarter more, so that slowly growing requests seldom allocate.
  absl::Status Reserve(Buffer& buffer, int64_t bytes) const {
    if (buffer.size() >= bytes) return absl::OkStatus();
    const int64_t size = bytes + (buffer.size() != 0 ? bytes / 4 : 0);
    buffer = {};
    TBE_ASSIGN_OR_RETURN(buffer, Buffer::Allocate(size, allocator_));
    return absl::OkStatus();
  }

  const std::shared_ptr<Allocator> allocator_;
  Buffer request_;
  Buffer result_;
};

}  // namespace

std::shared_ptr<TicketBackend> NewTicket(std::shared_ptr<Allocator> allocator) {
  return std::make_shared<CpuTicket>(std::move(allocator));
}

}  // namespace tbe::cpu
