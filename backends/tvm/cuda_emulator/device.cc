// The emulator as TVM sees it: a DeviceAPI, a kind of module, and the functions that Python calls.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "interface.h"
#include "traps.h"

namespace emu {
namespace {

namespace ffi = tvm::ffi;
using Lock = std::lock_guard<std::mutex>;

struct Report {
  Fault fault;
  std::string kernel_name;
  LaunchSizes sizes;
  ffi::Any owner;  // the Python object that keeps the kernel's library loaded
};

// Never destroyed: tensors may be freed while the process exits.
DeviceMemory& memory = *new DeviceMemory;
std::mutex mutex;
Report& pending = *new Report;  // the first fault; later launches are skipped until it is taken
bool deferring = false;
int64_t launch_count = 0;
ffi::Optional<ffi::Function>& observer = *new ffi::Optional<ffi::Function>;

Report take_report() {
  memory.hide_exposed();
  return std::exchange(pending, {});
}

// Inside checked(), a fault waits for the end of the block, so that TVM's host code goes on to free
// its workspaces. Anywhere else it must not pass unnoticed.
void throw_unless_deferring() {
  if (!pending.fault || deferring) return;
  Report report = take_report();
  TVM_FFI_THROW(RuntimeError) << report.fault.kind << (report.kernel_name.empty() ? "" : " in ")
                              << report.kernel_name << ": " << report.fault.detail;
}

bool report_host_access(siginfo_t* info, ucontext_t*) {
  Allocation* allocation = memory.find(info->si_addr);
  if (!allocation) return false;
  if (!pending.fault)
    pending.fault = make_fault("host access to device memory",
                               "host code touches byte offset %ld of a device allocation (%zu bytes)",
                               static_cast<char*>(info->si_addr) - allocation->address, allocation->used);
  return memory.expose(*allocation);
}

class EmulatedDevice final : public tvm::runtime::DeviceAPI {
 public:
  void SetDevice(DLDevice) final {}
  void StreamSync(DLDevice, TVMStreamHandle) final {}
  bool SupportsDevicePointerArithmeticsOnHost() final { return true; }

  void GetAttr(DLDevice device, tvm::runtime::DeviceAttrKind kind, ffi::Any* value) final {
    switch (kind) {
      case tvm::runtime::kExist: *value = int(device.device_id == 0); break;
      case tvm::runtime::kDeviceName: *value = ffi::String("emulated"); break;
      case tvm::runtime::kComputeVersion: *value = ffi::String("8.0"); break;
      case tvm::runtime::kMaxThreadsPerBlock: *value = kMaxThreads; break;
      case tvm::runtime::kWarpSize: *value = kWarpSize; break;
      case tvm::runtime::kMaxSharedMemoryPerBlock: *value = int64_t(kDefaultShared); break;
      default: break;
    }
  }

  void* AllocDataSpace(DLDevice, size_t size, size_t, DLDataType) final {
    Lock lock(mutex);
    Trap<SIGSEGV, report_host_access>::arm();
    return memory.allocate(size);
  }

  void FreeDataSpace(DLDevice, void* address) final {
    Lock lock(mutex);
    memory.release(address);
  }

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t size,
                      DLDevice from_device, DLDevice to_device, DLDataType, TVMStreamHandle) final {
    Lock lock(mutex);
    throw_unless_deferring();
    if (size == 0) return;
    auto [source, source_written] = resolve(static_cast<const uint8_t*>(from) + from_offset, size, from_device);
    auto [target, target_written] = resolve(static_cast<uint8_t*>(to) + to_offset, size, to_device);
    memmove(target, source, size);
    if (target_written && source_written) memmove(target_written, source_written, size);
    if (target_written && !source_written) memset(target_written, 1, size);
  }

 private:
  // Returns where the bytes are really kept and, for device memory, the flags that say which were written.
  static std::pair<uint8_t*, uint8_t*> resolve(const uint8_t* address, size_t size, DLDevice device) {
    if (device.device_type != kDLCUDA) return {const_cast<uint8_t*>(address), nullptr};
    Allocation* allocation = memory.find(address);
    size_t offset = allocation ? reinterpret_cast<const char*>(address) - allocation->address : 0;
    if (!allocation || size > allocation->size() - offset)
      TVM_FFI_THROW(RuntimeError) << "a copy of " << size << " bytes is not within one device allocation";
    return {&allocation->contents.bytes[offset], &allocation->contents.written[offset]};
  }
};

union Argument {
  void* pointer;
  int64_t integer;  // a narrower one is its first bytes
  float float32;
  double float64;
};

struct LoadedKernel {
  std::string name;
  Library* library;
  const Kernel* kernel;
  std::vector<int> tags;
  ffi::Any owner;
};

// Copies a launch's arguments for an observer. A number stays as it is. A pointer becomes the address of
// its allocation, its offset from there, the allocation's bytes, and the flags that say which were written.
ffi::Array<ffi::Any> snapshot(const Kernel& kernel, ffi::PackedArgs packed) {
  ffi::Array<ffi::Any> values;
  for (size_t i = 0; i < kernel.parameter_count; ++i) {
    if (!kernel.parameters[i].is_pointer) {
      values.push_back(packed[i]);
    } else if (Allocation* allocation = memory.find(packed[i].cast<void*>())) {
      auto bytes = [&](const auto& all) { return ffi::Bytes((const char*)all.data(), allocation->used); };
      values.push_back(ffi::Array<ffi::Any>{int64_t(allocation->address),
                                            static_cast<char*>(packed[i].cast<void*>()) - allocation->address,
                                            bytes(allocation->contents.bytes), bytes(allocation->contents.written)});
    } else {
      values.push_back(ffi::Array<ffi::Any>{0, 0, ffi::Bytes(), ffi::Bytes()});
    }
  }
  return values;
}

// Launch sizes follow the kernel's own arguments, in the order of its tags: 0 to 2 for the grid,
// 3 to 5 for the block, 6 for dynamic shared memory.
void launch(const LoadedKernel& loaded, ffi::PackedArgs packed) {
  const auto& [name, library, kernel, tags, owner] = loaded;
  size_t count = kernel->parameter_count;
  if (size_t(packed.size()) != count + tags.size())
    TVM_FFI_THROW(TypeError) << name << " takes " << count + tags.size() << " arguments, not " << packed.size();
  std::vector<Argument> arguments(count);
  std::vector<void*> values;
  for (size_t i = 0; i < count; ++i) {
    std::string dtype = kernel->parameters[i].dtype;
    if (kernel->parameters[i].is_pointer) arguments[i].pointer = packed[i].cast<void*>();
    else if (dtype == "float32") arguments[i].float32 = packed[i].cast<double>();
    else if (dtype == "float64") arguments[i].float64 = packed[i].cast<double>();
    else arguments[i].integer = packed[i].cast<int64_t>();
    values.push_back(&arguments[i]);
  }
  LaunchSizes sizes;
  for (size_t i = 0; i < tags.size(); ++i) {
    int64_t size = packed[count + i].cast<int64_t>();
    if (tags[i] == 6) sizes.dynamic_shared = size;
    // TVM's runtime (LaunchParamConfig::Extract) launches an extent of 0 as 1.
    else (tags[i] < 3 ? sizes.grid : sizes.block)[tags[i] % 3] = size == 0 ? 1 : size;
  }

  std::unique_lock lock(mutex);
  ++launch_count;
  if (!pending.fault) {
    ffi::Array<ffi::Any> before;
    if (observer) before = snapshot(*kernel, packed);
    Fault fault;
    stridewise_launch(library, kernel, &sizes, values.data(), &memory, &fault);
    if (fault) pending = {fault, name, sizes, owner};
    if (observer) {
      ffi::Array<ffi::Any> after = snapshot(*kernel, packed);
      lock.unlock();  // the observer may free tensors
      observer.value()(name, ffi::Array<int64_t>(sizes.grid.begin(), sizes.grid.end()),
                       ffi::Array<int64_t>(sizes.block.begin(), sizes.block.end()), sizes.dynamic_shared, before,
                       after, fault ? fault.kind : "");
      lock.lock();
    }
  }
  throw_unless_deferring();
}

class EmulatedModule final : public ffi::ModuleObj {
 public:
  explicit EmulatedModule(ffi::String source) : source_(std::move(source)) {}

  void add_kernel(const LoadedKernel& kernel) {
    functions_[kernel.name] =
        ffi::Function::FromPacked([kernel](ffi::PackedArgs packed, ffi::Any*) { launch(kernel, packed); });
  }

  const char* kind() const final { return "cuda"; }
  // Executable.jit() refuses a module that does not claim to be serializable; saving one still fails.
  int GetPropertyMask() const final { return ffi::Module::kRunnable | ffi::Module::kBinarySerializable; }
  ffi::String InspectSource(const ffi::String&) const final { return source_; }

  ffi::Optional<ffi::Function> GetFunction(const ffi::String& name) final {
    auto found = functions_.find(name);
    if (found == functions_.end()) return std::nullopt;
    return found->second;
  }

 private:
  ffi::String source_;
  std::map<std::string, ffi::Function> functions_;
};

ffi::Module make_module(ffi::String source) { return ffi::Module(ffi::make_object<EmulatedModule>(source)); }

void add_kernel(ffi::Module module, std::string name, void* library, void* kernel, ffi::Array<int> tags,
                ffi::Any owner) {
  LoadedKernel loaded{name, static_cast<Library*>(library), static_cast<const Kernel*>(kernel), {}, owner};
  for (int tag : tags) loaded.tags.push_back(tag);
  static_cast<EmulatedModule*>(module.operator->())->add_kernel(loaded);
}

void install() {
  void* device = static_cast<tvm::runtime::DeviceAPI*>(new EmulatedDevice);
  ffi::Function::SetGlobal("device_api.cuda", ffi::Function::FromTyped([device] { return device; }), true);

  const char* name = "vm.builtin.alloc_tensor";
  auto alloc_tensor = [original = ffi::Function::GetGlobalRequired(name)](ffi::PackedArgs packed, ffi::Any* result) {
    original.CallPacked(packed, result);
    auto tensor = result->cast<ffi::Tensor>();
    Lock lock(mutex);
    memory.place_tensor(static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset(), ffi::GetDataSize(tensor));
  };
  ffi::Function::SetGlobal(name, ffi::Function::FromPacked(alloc_tensor), true);
}

// Sets whether a fault waits for take_fault() instead of being thrown. Returns the previous setting.
bool defer_faults(bool defer) {
  Lock lock(mutex);
  return std::exchange(deferring, defer);
}

// Clears the pending fault, and returns its kind, detail, kernel name, the kernel's owner, six launch sizes
// and two sites. The array is empty if there is no fault.
ffi::Array<ffi::Any> take_fault() {
  Lock lock(mutex);
  Report report = take_report();
  if (!report.fault) return {};
  ffi::Array<ffi::Any> fields{ffi::String(report.fault.kind), ffi::String(std::string(report.fault.detail)),
                              ffi::String(report.kernel_name), report.owner};
  for (const auto& sizes : {report.sizes.grid, report.sizes.block})
    for (int64_t size : sizes) fields.push_back(size);
  for (int site : {report.fault.site, report.fault.other_site}) fields.push_back(site);
  return fields;
}

// After each launch, `function` gets the kernel's name, the grid, the block, the dynamic shared memory,
// snapshots of the arguments before and after, and the kind of the fault or "".
void observe_launches(ffi::Optional<ffi::Function> function) { observer = function; }

int64_t get_launch_count() { return launch_count; }

}  // namespace
}  // namespace emu

TVM_FFI_DLL_EXPORT_TYPED_FUNC(install, emu::install);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_module, emu::make_module);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_kernel, emu::add_kernel);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(defer_faults, emu::defer_faults);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(take_fault, emu::take_fault);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(observe_launches, emu::observe_launches);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(launch_count, emu::get_launch_count);
