// The emulator as TVM sees it: a DeviceAPI, a kind of module, and the functions that Python calls.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>

#include <memory>
#include <mutex>
#include <utility>

#include "memory_calls.h"
#include "traps.h"

namespace emu {
namespace {

namespace ffi = tvm::ffi;
using Lock = std::lock_guard<std::mutex>;

struct Report {
  Fault fault;
  std::string kernel_name, kernel_source;
  LaunchSizes sizes;
};

// Never destroyed: tensors may be freed while the process exits.
DeviceMemory& memory = *new DeviceMemory;
std::mutex mutex;
Report pending;  // the first fault; later launches are skipped until it is taken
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

// Copies a launch's arguments for an observer. A number stays as it is. A pointer becomes the address of
// its allocation, its offset from there, the allocation's bytes, and the flags that say which were written.
ffi::Array<ffi::Any> snapshot(const Kernel& kernel, const std::vector<Argument>& arguments) {
  ffi::Array<ffi::Any> values;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (kernel.parameters[i].kind == Parameter::kInteger) {
      values.push_back(arguments[i].integer);
    } else if (kernel.parameters[i].kind == Parameter::kReal) {
      values.push_back(arguments[i].real);
    } else if (Allocation* allocation = memory.find(arguments[i].pointer)) {
      auto bytes = [&](const auto& all) { return ffi::Bytes((const char*)all.data(), allocation->used); };
      values.push_back(ffi::Array<ffi::Any>{int64_t(allocation->address),
                                            static_cast<char*>(arguments[i].pointer) - allocation->address,
                                            bytes(allocation->contents.bytes), bytes(allocation->contents.written)});
    } else {
      values.push_back(ffi::Array<ffi::Any>{0, 0, ffi::Bytes(), ffi::Bytes()});
    }
  }
  return values;
}

// Launch sizes follow the kernel's own arguments, in the order of its tags: 0 to 2 for the grid,
// 3 to 5 for the block, 6 for dynamic shared memory.
void launch(const Kernel& kernel, const std::vector<int>& tags, ffi::PackedArgs packed) {
  size_t count = kernel.parameters.size();
  if (size_t(packed.size()) != count + tags.size())
    TVM_FFI_THROW(TypeError) << kernel.name << " takes " << count + tags.size() << " arguments, not " << packed.size();
  std::vector<Argument> arguments(count);
  for (size_t i = 0; i < count; ++i) {
    switch (kernel.parameters[i].kind) {
      case Parameter::kPointer: arguments[i].pointer = packed[i].cast<void*>(); break;
      case Parameter::kInteger: arguments[i].integer = packed[i].cast<int64_t>(); break;
      case Parameter::kReal: arguments[i].real = packed[i].cast<double>(); break;
    }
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
    if (observer) before = snapshot(kernel, arguments);
    Trap<SIGFPE, skip_division>::arm();
    Fault fault = Launch(kernel, sizes, arguments, memory).execute();
    if (fault) pending = {fault, kernel.name, kernel.source, sizes};
    if (observer) {
      ffi::Array<ffi::Any> after = snapshot(kernel, arguments);
      lock.unlock();  // the observer may free tensors
      observer.value()(kernel.name, ffi::Array<int64_t>(sizes.grid.begin(), sizes.grid.end()),
                       ffi::Array<int64_t>(sizes.block.begin(), sizes.block.end()), sizes.dynamic_shared, before,
                       after, fault ? fault.kind : "");
      lock.lock();
    }
  }
  throw_unless_deferring();
}

class EmulatedModule final : public ffi::ModuleObj {
 public:
  EmulatedModule(const ffi::String& path, ffi::String source) : source_(std::move(source)) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) TVM_FFI_THROW(RuntimeError) << dlerror();
    library_.reset(handle, dlclose);
  }

  void add_kernel(Kernel kernel, std::vector<int> tags) {
    kernel.entry = reinterpret_cast<KernelEntry>(dlsym(library_.get(), ("emu_entry_" + kernel.name).c_str()));
    if (!kernel.entry) TVM_FFI_THROW(RuntimeError) << dlerror();
    // The function keeps the library loaded, since it may outlive the module.
    functions_[kernel.name] = ffi::Function::FromPacked(
        [kernel, tags, library = library_](ffi::PackedArgs packed, ffi::Any*) { launch(kernel, tags, packed); });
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
  std::shared_ptr<void> library_;
  std::map<std::string, ffi::Function> functions_;
};

ffi::Module load_module(ffi::String path, ffi::String source) {
  return ffi::Module(ffi::make_object<EmulatedModule>(path, source));
}

void add_kernel(ffi::Module module, std::string name, std::string source, int64_t max_threads,
                ffi::Array<ffi::String> parameter_names, ffi::Array<int> parameter_kinds, ffi::Array<int> tags) {
  Kernel kernel{name, source, nullptr, {}, max_threads};
  for (size_t i = 0; i < parameter_names.size(); ++i)
    kernel.parameters.push_back({parameter_names[i], Parameter::Kind(parameter_kinds[i])});
  std::vector<int> tag_list;
  for (int tag : tags) tag_list.push_back(tag);
  static_cast<EmulatedModule*>(module.operator->())->add_kernel(std::move(kernel), std::move(tag_list));
}

void install() {
  if (!arrays.reserve()) TVM_FFI_THROW(RuntimeError) << "the CUDA emulator cannot reserve 1 GiB of address space";
  scheduler.on_thread_exit = [] { checker.finish_store(); };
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

// Clears the pending fault, and returns its kind, detail, kernel name, kernel source, six launch sizes and
// two line numbers. The array is empty if there is no fault.
ffi::Array<ffi::Any> take_fault() {
  Lock lock(mutex);
  Report report = take_report();
  if (!report.fault) return {};
  ffi::Array<ffi::Any> fields;
  for (const char* text : std::initializer_list<const char*>{report.fault.kind, report.fault.detail,
                                                             report.kernel_name.c_str(), report.kernel_source.c_str()})
    fields.push_back(ffi::String(text));
  for (const auto& sizes : {report.sizes.grid, report.sizes.block})
    for (int64_t size : sizes) fields.push_back(size);
  for (int line : {report.fault.line, report.fault.other_line}) fields.push_back(line);
  return fields;
}

// After each launch, `function` gets the kernel's name, the grid, the block, the dynamic shared memory,
// snapshots of the arguments before and after, and the kind of the fault or "".
void observe_launches(ffi::Optional<ffi::Function> function) { observer = function; }

int64_t get_launch_count() { return launch_count; }

}  // namespace
}  // namespace emu

TVM_FFI_DLL_EXPORT_TYPED_FUNC(install, emu::install);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(load_module, emu::load_module);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_kernel, emu::add_kernel);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(defer_faults, emu::defer_faults);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(take_fault, emu::take_fault);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(observe_launches, emu::observe_launches);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(launch_count, emu::get_launch_count);
