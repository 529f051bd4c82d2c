// hipRTC by way of NVRTC. It compiles the very text that AMD's compiler would get, amd.cuh included,
// to PTX that the simulator runs. NVRTC is slow, so what it has made is kept beside the mock.
#include <hip/hip_version.h>
#include <hip/hiprtc.h>
#include <nvrtc.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

// What hipRTC has built in.
static const char BUILT_IN[] = "#include \"" CUDA_HEADERS "/cuda_fp16.h\"\n" R"(
template <class T> __device__ T shuffle(T value, int distance, int width) { return __shfl_xor_sync(~0u, value, distance, width); }
template <class T, class U> __device__ T add(T* address, U value) { return atomicAdd(address, T(value)); }
#define __shfl_xor shuffle
#define atomicAdd add
#define atomicCAS compare_and_swap
#define __builtin_trap __trap
#define __builtin_huge_valf() __builtin_bit_cast(float, 0x7F800000)
#define __UINT8_TYPE__ unsigned char
#define __INT16_TYPE__ short
#define __INT32_TYPE__ int
#define __UINT32_TYPE__ unsigned
#define __INT64_TYPE__ long long
#define __UINTPTR_TYPE__ unsigned long long
)";

static const std::pair<const char*, const char*> SPELLINGS[] = {
    {"\"+v\"", "\"+r\""}, {"unsigned __attribute__((ext_vector_type(4)))", "uint4"}, {"__builtin_memcpy", "memcpy"}};

struct _hiprtcProgram {
  std::string source, log, code;
  std::vector<std::string> headers, names;
};

// HIP 7 adds a const.
using Strings = std::conditional_t<HIP_VERSION_MAJOR < 7, const char**, const char* const*>;

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char*, int count, Strings headers, Strings names) {
  *program = new _hiprtcProgram{BUILT_IN + std::string(source), "", "", {headers, headers + count}, {names, names + count}};
  for (std::string& header : (*program)->headers) {
    for (const auto& [clangs, nvrtcs] : SPELLINGS)
      if (const size_t at = header.find(clangs); at != std::string::npos) header.replace(at, strlen(clangs), nvrtcs);
  }
  return HIPRTC_SUCCESS;
}

static std::vector<const char*> pointers(const std::vector<std::string>& strings) {
  std::vector<const char*> all;
  for (const std::string& string : strings) all.push_back(string.c_str());
  return all;
}

// Nothing, if it does not compile.
static std::string compile(_hiprtcProgram& program) {
  nvrtcProgram real;
  nvrtcCreateProgram(&real, program.source.c_str(), "module.cu", program.headers.size(), pointers(program.headers).data(),
                     pointers(program.names).data());
  const char* options[] = {"-arch=compute_75", "-std=c++17", "-default-device", "-I" CUDA_HEADERS};
  std::string ptx;
  size_t bytes;
  if (nvrtcCompileProgram(real, std::size(options), options) == NVRTC_SUCCESS) {
    nvrtcGetPTXSize(real, &bytes);
    ptx.resize(bytes);
    nvrtcGetPTX(real, ptx.data());
  }
  nvrtcGetProgramLogSize(real, &bytes);
  program.log.resize(bytes);
  nvrtcGetProgramLog(real, program.log.data());
  nvrtcDestroyProgram(&real);
  return ptx;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, Strings options) {
  std::string target;
  for (const std::string_view option : std::vector(options, options + count))
    if (option.starts_with("--offload-arch=")) target = option.substr(option.find('=') + 1);
  if (target.empty()) return HIPRTC_ERROR_INVALID_OPTION;

  std::string all = program->source;
  for (const std::string& header : program->headers) all += header;
  const std::string kept = DEVICES "/../" + std::to_string(std::hash<std::string>()(all)) + ".ptx";
  if (!std::filesystem::exists(kept)) {
    const std::string ptx = compile(*program), partial = kept + std::to_string(gettid());
    if (ptx.empty()) return HIPRTC_ERROR_COMPILATION;
    std::ofstream(partial) << ptx;
    std::filesystem::rename(partial, kept);
  }
  program->code = (std::ostringstream() << "// " << target << "\n" << std::ifstream(kept).rdbuf()).str();
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* bytes) { *bytes = program->log.size(); return HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) { program->log.copy(log, -1); return HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* bytes) { *bytes = program->code.size(); return HIPRTC_SUCCESS; }
hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) { program->code.copy(code, -1); return HIPRTC_SUCCESS; }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) { delete *program; return HIPRTC_SUCCESS; }
const char* hiprtcGetErrorString(hiprtcResult) { return "HIPRTC_ERROR_OF_THE_MOCK"; }
