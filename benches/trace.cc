// Lists every kernel, copy and fill that a CUDA program runs, with its start and end in nanoseconds.
// The driver loads it into any program through CUDA_INJECTION64_PATH; gpu_profile.py does that.
#include <cupti_activity.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

static FILE* output;

static void write_row(uint64_t start, uint64_t end, const char* name) {
  fprintf(output, "%" PRIu64 "\t%" PRIu64 "\t%s\n", start, end, name);
}

static void CUPTIAPI give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 32 << 20;
  *buffer = static_cast<uint8_t*>(malloc(*size));
  *most_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    // Later versions of these records only add fields at their ends.
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto* kernel = reinterpret_cast<CUpti_ActivityKernel9*>(record);
      write_row(kernel->start, kernel->end, kernel->name);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto* copy = reinterpret_cast<CUpti_ActivityMemcpy5*>(record);
      write_row(copy->start, copy->end, "(copy)");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      const auto* fill = reinterpret_cast<CUpti_ActivityMemset4*>(record);
      write_row(fill->start, fill->end, "(fill)");
    }
  }
  free(buffer);
}

extern "C" int InitializeInjection() {
  output = fopen(getenv("TRACE_FILE"), "w");
  cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
  atexit([] {
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    fclose(output);
  });
  return 1;
}
