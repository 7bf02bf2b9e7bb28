// Stands in for the functions of libcuda and libcudart that TVM's CUDA runtime and Stridewise call.
// The numbers of errors and attributes are those of cuda.h and driver_types.h.
#include <unistd.h>

#include <sstream>

#include "device.h"

namespace {

using namespace emu;

enum Status {
  kSuccess = 0, kInvalidValue = 1, kOutOfMemory = 2, kNotInitialized = 3, kInvalidImage = 200, kNotFound = 500,
  kIllegalAddressError = 700, kMisalignedAddressError = 716, kNotSupported = 801,
};

struct ErrorText { const char *runtime_name, *driver_name, *description; };

ErrorText text_of(int status) {
  switch (status) {
    case kInvalidValue: return {"cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument"};
    case kOutOfMemory: return {"cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"};
    case kNotInitialized: return {"cudaErrorInitializationError", "CUDA_ERROR_NOT_INITIALIZED", "initialization error"};
    case kIllegalAddressError:
      return {"cudaErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"};
    case kMisalignedAddressError:
      return {"cudaErrorMisalignedAddress", "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"};
    default: return {"cudaErrorUnknown", "CUDA_ERROR_UNKNOWN", "the stand-in driver cannot do that"};
  }
}

// Once a kernel has faulted, each later call in the process fails with its error.
Status sticky_error = kSuccess;

// CUDA cannot be used in the child of a process that has used it.
Status status() {
  static const pid_t first_user = getpid();
  return getpid() == first_user ? sticky_error : kNotInitialized;
}

template <typename T, typename Value> Status answer(T* place, Value value) {
  *place = value;
  return status();
}

int attribute(int number) {
  int architecture = atoi(getenv("STAND_IN_ARCHITECTURE"));
  switch (number) {
    case 1: return kMaxThreads;
    case 8: return kDefaultShared;
    case 10: return kWarpSize;
    case 75: return architecture / 10;
    case 76: return architecture % 10;
    default: return 0;
  }
}

struct Function {
  Library* library;
  const Kernel* kernel;
};

struct Module {
  Library* library;
  std::map<std::string, Function> functions;
};

struct LaunchConfig { unsigned grid[3], block[3], dynamic_shared; };  // the start of CUlaunchConfig

// Kernels call into this library, which TVM has loaded for itself alone.
bool prepare_for_kernels() {
  Dl_info self;
  // A shuffle from an absent lane would make the emulator run the kernel again.
  scheduler.on_thread_exit = [] { checker.undefined_reads.clear(); };
  return dladdr(&sticky_error, &self) && dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL) && arrays.reserve();
}

}  // namespace

#define DRIVER_CALL EMU_EXPORT int

DRIVER_CALL cuInit(unsigned) { return status(); }
DRIVER_CALL cuDriverGetVersion(int* version) { return answer(version, 13000); }
DRIVER_CALL cuDeviceGetCount(int* count) { return answer(count, 1); }
DRIVER_CALL cudaGetDeviceCount(int* count) { return answer(count, 1); }
DRIVER_CALL cuDeviceGet(int* device, int) { return answer(device, 0); }
DRIVER_CALL cudaGetDevice(int* device) { return answer(device, 0); }
DRIVER_CALL cudaSetDevice(int) { return status() == kNotInitialized ? kNotInitialized : kSuccess; }
DRIVER_CALL cuDeviceGetAttribute(int* value, int number, int) { return answer(value, attribute(number)); }
DRIVER_CALL cudaDeviceGetAttribute(int* value, int number, int) { return answer(value, attribute(number)); }
DRIVER_CALL cuDeviceTotalMem_v2(size_t* bytes, int) { return answer(bytes, Heap::kSize); }
DRIVER_CALL cudaMemGetInfo(size_t* free, size_t* total) { return answer(free, *total = Heap::kSize); }

// This name goes into each header and report.
DRIVER_CALL cuDeviceGetName(char* name, int size, int) {
  snprintf(name, size, "no GPU: a stand-in driver for sm_%s", getenv("STAND_IN_ARCHITECTURE"));
  return status();
}

DRIVER_CALL cudaGetLastError() { return sticky_error; }
DRIVER_CALL cudaPeekAtLastError() { return sticky_error; }
EMU_EXPORT const char* cudaGetErrorName(int error) { return text_of(error).runtime_name; }
EMU_EXPORT const char* cudaGetErrorString(int error) { return text_of(error).description; }
DRIVER_CALL cuGetErrorName(int error, const char** name) { return *name = text_of(error).driver_name, kSuccess; }
DRIVER_CALL cuGetErrorString(int error, const char** text) { return *text = text_of(error).description, kSuccess; }

DRIVER_CALL cudaMalloc(void** address, size_t size) {
  *address = size ? heap.allocate(size) : nullptr;
  return size && !*address ? kOutOfMemory : status();
}

DRIVER_CALL cudaFree(void* address) {
  heap.release(address);
  return status();
}

DRIVER_CALL cudaMemcpyAsync(void* target, const void* source, size_t size, int, void*) {
  if (size && status() == kSuccess) memmove(target, source, size);
  return status();
}

DRIVER_CALL cudaStreamSynchronize(void*) { return status(); }

DRIVER_CALL cuModuleLoadData(Module** module, const char* image) {
  static const bool is_prepared = prepare_for_kernels();
  std::istringstream lines(image);
  std::string path;
  std::getline(lines, path);
  Library* library = is_prepared ? Library::load(path.c_str()) : nullptr;
  if (!library) return kInvalidImage;
  *module = new Module{library, {}};
  const Kernel* kernel = library->kernels();
  for (std::string name; std::getline(lines, name);) (*module)->functions[name] = {library, kernel++};
  return status();
}

DRIVER_CALL cuModuleUnload(Module* module) {
  delete module->library;
  delete module;
  return kSuccess;
}

DRIVER_CALL cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return module->functions.count(name) ? answer(function, &module->functions[name]) : kNotFound;
}

DRIVER_CALL cuFuncSetAttribute(Function*, int, int) { return status(); }

DRIVER_CALL cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** values, void**) {
  if (status()) return status();
  LaunchSizes sizes;
  std::copy_n(config->grid, 3, sizes.grid.begin());
  std::copy_n(config->block, 3, sizes.block.begin());
  sizes.dynamic_shared = config->dynamic_shared;
  // Pointers pass for numbers, or the emulator would give each array memory of its own.
  Kernel kernel = *function->kernel;
  std::vector<Parameter> parameters(kernel.parameters, kernel.parameters + kernel.parameter_count);
  for (Parameter& parameter : parameters) parameter.is_pointer = false;
  kernel.parameters = parameters.data();

  DeviceMemory none;
  Fault fault = Launch(*function->library, kernel, sizes, values, none).execute();
  if (!fault) return kSuccess;
  std::string kind = fault.kind;
  if (kind == "invalid launch") return kInvalidValue;
  if (kind != kIllegalAddress && kind != kMisalignedAddress) return kNotSupported;
  // A launch is asynchronous, so only the next call reports this.
  sticky_error = kind == kIllegalAddress ? kIllegalAddressError : kMisalignedAddressError;
  return kSuccess;
}

// TVM's runtime links to these too, but no Case needs them.
#define LACKING(name) DRIVER_CALL name() { return kNotSupported; }
LACKING(cuTensorMapEncodeTiled) LACKING(cudaGetDeviceProperties)
LACKING(cudaMallocHost) LACKING(cudaFreeHost) LACKING(cudaMemcpyPeerAsync)
LACKING(cudaEventCreate) LACKING(cudaEventDestroy) LACKING(cudaEventElapsedTime)
LACKING(cudaEventRecord) LACKING(cudaEventSynchronize)
LACKING(cudaGraphDestroy) LACKING(cudaGraphExecDestroy) LACKING(cudaGraphInstantiate) LACKING(cudaGraphLaunch)
LACKING(cudaStreamBeginCapture) LACKING(cudaStreamEndCapture) LACKING(cudaStreamWaitEvent)
LACKING(cudaStreamCreate) LACKING(cudaStreamCreateWithFlags) LACKING(cudaStreamDestroy)
// NVRTC calls this if there is a driver, and does without the answer.
LACKING(cuGetExportTable)
