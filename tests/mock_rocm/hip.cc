// HIP over the simulator's driver. It keeps HIP's ways where they are not CUDA's: a thread starts on
// device 0, a failure stays until it is asked for, and code is for one target.
//   MOCK_TARGETS  each card's, with commas; the last is also that of any further ones
//   MOCK_VERSION  HIP's
//   MOCK_SKIPPED  a kernel whose launches do nothing
#include <cuda.h>
#include <fcntl.h>
#include <hip/hip_runtime_api.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace {

thread_local int current = 0;
thread_local hipError_t last_error = hipSuccess;

std::vector<std::string> split(const char* list) {
  std::vector<std::string> words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.push_back(word);
  return words;
}

bool can_open(const char* path) {
  const int file = open64(path, O_RDWR, 0);
  return file >= 0 && close(file) == 0;
}

// The simulator's number for each visible card.
const std::vector<int>& cards() {
  static const std::vector<int> visible = [] {
    std::vector<int> all;
    int count = 0;
    if (can_open("/dev/kfd") && can_open("/dev/dri/renderD128") && cuInit(0) == CUDA_SUCCESS) cuDeviceGetCount(&count);
    for (int card = 0; card < count; ++card) all.push_back(card);
    for (const char* name : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
      if (!getenv(name)) continue;
      std::vector<int> kept;
      for (const std::string& word : split(getenv(name))) {
        if (std::stoul(word) >= all.size()) break;
        kept.push_back(all[std::stoul(word)]);
      }
      all = kept;
    }
    return all;
  }();
  return visible;
}

std::string target_of(int device) {
  const auto targets = split(getenv("MOCK_TARGETS") ? getenv("MOCK_TARGETS") : "gfx90a");
  return targets[std::min<size_t>(cards()[device], targets.size() - 1)];
}

hipError_t kept(hipError_t error) { return error == hipSuccess ? error : last_error = error; }

hipError_t kept(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS: return hipSuccess;
    case CUDA_ERROR_INVALID_VALUE: return kept(hipErrorInvalidValue);
    case CUDA_ERROR_OUT_OF_MEMORY: return kept(hipErrorOutOfMemory);
    case CUDA_ERROR_NOT_FOUND: return kept(hipErrorNotFound);
    case CUDA_ERROR_NOT_READY: return kept(hipErrorNotReady);
    default: return kept(hipErrorUnknown);
  }
}

hipError_t check_device(int device) {
  if (cards().empty()) return kept(hipErrorNoDevice);
  return size_t(device) < cards().size() ? hipSuccess : kept(hipErrorInvalidDevice);
}

hipError_t enter() {
  if (const hipError_t error = check_device(current)) return error;
  static thread_local int entered = -1;
  if (entered == current) return hipSuccess;
  entered = current;
  CUcontext context;
  cuDevicePrimaryCtxRetain(&context, cards()[current]);
  return kept(cuCtxSetCurrent(context));
}

struct Function {
  CUfunction real;
  bool is_skipped;
};

}  // namespace

#define ON_DEVICE(device, call) { if (const hipError_t error = check_device(device)) return error; return kept(call); }
#define FORWARD(call) { if (const hipError_t error = enter()) return error; return kept(call); }

hipError_t hipInit(unsigned flags) FORWARD(flags ? hipErrorInvalidValue : hipSuccess)
hipError_t hipRuntimeGetVersion(int* version) {
  *version = getenv("MOCK_VERSION") ? atoi(getenv("MOCK_VERSION")) : 60342134;
  return hipSuccess;
}
hipError_t hipPeekAtLastError() { return last_error; }
hipError_t hipGetLastError() {
  const hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}
const char* hipGetErrorName(hipError_t error) { return error == hipErrorOutOfMemory ? "hipErrorOutOfMemory" : "hipErrorOfTheMock"; }
const char* hipGetErrorString(hipError_t error) { return hipGetErrorName(error); }

hipError_t hipGetDeviceCount(int* count) { *count = cards().size(); return check_device(0); }
hipError_t hipGetDevice(int* device) { *device = current; return enter(); }
hipError_t hipSetDevice(int device) {
  if (const hipError_t error = check_device(device)) return error;
  current = device;
  return enter();
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  if (const hipError_t error = check_device(device)) return error;
  memset(properties, '?', sizeof *properties);
  strcpy(properties->gcnArchName, (target_of(device) + ":sramecc+:xnack-").c_str());
  return hipSuccess;
}
hipError_t hipDeviceGetName(char* name, int length, hipDevice_t device) {
  if (const hipError_t error = check_device(device)) return error;
  snprintf(name, length, "Mock card %d", cards()[device]);
  return hipSuccess;
}
hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t device) ON_DEVICE(device, cuDeviceTotalMem(bytes, cards()[device]))
hipError_t hipDeviceSynchronize() FORWARD(cuCtxSynchronize())

static unsigned stream_flags(unsigned flags) { return flags == hipStreamNonBlocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT; }
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) FORWARD(cuStreamCreate((CUstream*)stream, stream_flags(flags)))
hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority)
  FORWARD(cuStreamCreateWithPriority((CUstream*)stream, stream_flags(flags), priority))
hipError_t hipStreamDestroy(hipStream_t stream) FORWARD(cuStreamDestroy((CUstream)stream))
hipError_t hipStreamSynchronize(hipStream_t stream) FORWARD(cuStreamSynchronize((CUstream)stream))
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) FORWARD(cuStreamWaitEvent((CUstream)stream, (CUevent)event, flags))
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) FORWARD(cuEventCreate((CUevent*)event, flags))
hipError_t hipEventDestroy(hipEvent_t event) FORWARD(cuEventDestroy((CUevent)event))
hipError_t hipEventQuery(hipEvent_t event) FORWARD(cuEventQuery((CUevent)event))
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) FORWARD(cuEventRecord((CUevent)event, (CUstream)stream))
hipError_t hipEventSynchronize(hipEvent_t event) FORWARD(cuEventSynchronize((CUevent)event))

hipError_t hipMalloc(void** address, size_t bytes) FORWARD(cuMemAlloc((CUdeviceptr*)address, bytes))
hipError_t hipFree(void* address) FORWARD(cuMemFree((CUdeviceptr)address))
hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) FORWARD(cuMemHostAlloc(address, bytes, flags))
hipError_t hipHostFree(void* address) FORWARD(cuMemFreeHost(address))
hipError_t hipMemGetInfo(size_t* free, size_t* total) FORWARD(cuMemGetInfo(free, total))
hipError_t hipMemcpyDtoHAsync(void* target, hipDeviceptr_t source, size_t bytes, hipStream_t stream)
  FORWARD(cuMemcpyDtoHAsync(target, (CUdeviceptr)source, bytes, (CUstream)stream))
hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t target, hipDeviceptr_t source, size_t bytes, hipStream_t stream)
  FORWARD(cuMemcpyDtoDAsync((CUdeviceptr)target, (CUdeviceptr)source, bytes, (CUstream)stream))
hipError_t hipMemcpyPeerAsync(void*, int, const void*, int, size_t, hipStream_t) FORWARD(hipErrorNotSupported)
hipError_t hipMemsetD8Async(hipDeviceptr_t target, unsigned char value, size_t bytes, hipStream_t stream)
  FORWARD(cuMemsetD8Async((CUdeviceptr)target, value, bytes, (CUstream)stream))

// HIP 7 makes the source const.
using Uploaded = std::conditional_t<HIP_VERSION_MAJOR < 7, void*, const void*>;
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t target, Uploaded source, size_t bytes, hipStream_t stream)
  FORWARD(cuMemcpyHtoDAsync((CUdeviceptr)target, source, bytes, (CUstream)stream))

// An image is what hiprtc.cc makes: a line that names its target, and PTX.
hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  if (const hipError_t error = enter()) return error;
  const std::string_view text = static_cast<const char*>(image);
  if (!text.starts_with("// " + target_of(current) + "\n")) return kept(hipErrorNoBinaryForGpu);
  return kept(cuModuleLoadData((CUmodule*)module, image));
}
hipError_t hipModuleUnload(hipModule_t module) FORWARD(cuModuleUnload((CUmodule)module))

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  // candle asks again for each launch, so these are many; a test's process does not live long.
  auto* found = new Function{nullptr, getenv("MOCK_SKIPPED") && !strcmp(getenv("MOCK_SKIPPED"), name)};
  *function = (hipFunction_t)found;
  FORWARD(cuModuleGetFunction(&found->real, (CUmodule)module, name))
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                                 unsigned block_y, unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
  const Function* found = (Function*)function;
  if (size_t(grid_x) * block_x >> 32) return kept(hipErrorInvalidConfiguration);
  if (found->is_skipped) return hipSuccess;
  FORWARD(cuLaunchKernel(found->real, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, (CUstream)stream, arguments, extra))
}
