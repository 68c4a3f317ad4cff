// Preloaded in place of a GPU: torch sees one device, on which no event ever completes.
// `record` and `retire` call libtorch_cuda's own Flight Recorder, whose functions are passed in by address.

#include <chrono>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

using Tensors = std::vector<void*>;  // a tensor is one pointer
using Name = std::tuple<std::string, std::string>;
struct Status {
  long numbers[3] = {-1, -1, -1};
  std::string names[3];
  size_t elements[6] = {};
};
using Record = std::optional<size_t> (*)(void*, size_t, const Name&, size_t, size_t, size_t, std::string, const Tensors&,
                                         const Tensors&, void*, void*, std::chrono::milliseconds,
                                         std::shared_ptr<Status>, bool);
using Retire = void (*)(void*, std::optional<size_t>, bool);

extern "C" {

int cudaGetDeviceCount(int* count) { return *count = 1, 0; }
int cudaEventQuery(void*) { return 600; }  // not ready
int cudaGetLastError() { return 0; }

// `state`: 0 for a part of a batch, 1 for a call that has finished, 2 for one that never will.
void record(void* (*get)(), Record add, Retire retire, size_t group, size_t collectives, size_t transfers,
            const char* operation, void* tensor, bool p2p, int state) {
  void* event = state ? std::memset(new char[64], state == 2, 64) : nullptr;  // one that was never created is complete
  Name name{std::to_string(group), group ? "undefined" : "default_pg"};
  Tensors tensors = tensor ? Tensors{tensor} : Tensors{};
  auto id = add(get(), group, name, collectives, transfers, 0, operation, tensors, tensors, nullptr, event,
                std::chrono::minutes(10), std::make_shared<Status>(), p2p);
  if (state == 1) retire(get(), id, false);
}
}
