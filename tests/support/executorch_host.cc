// Runs a .pte on ExecuTorch's own runtime and kernels. Its wheel has no Ethos-U back end, so one is registered here
// that finds the blocks, copies the tensors, and hands the command stream to the test in place of the driver.

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

using namespace executorch::runtime;

extern "C" {
unsigned char *ethosu_fast_scratch;
size_t ethosu_fast_scratch_size;
int (*driver)(const char *stream, size_t, const char *weights, size_t, char *scratch, size_t, size_t fast_bytes);
size_t method_pool_used;
}

namespace {

struct EthosU final : BackendInterface {
    bool is_available() const override { return true; }

    Result<DelegateHandle *> init(BackendInitContext &, FreeableBuffer *data, ArrayRef<CompileSpec>) const override
    {
        if (reinterpret_cast<uintptr_t>(data->data()) % 16) return Error::InvalidProgram;
        return data;
    }

    Error execute(BackendExecutionContext &context, DelegateHandle *handle, Span<EValue *> arguments) const override
    {
        auto *data = static_cast<FreeableBuffer *>(handle);
        std::map<std::string, std::string_view> blocks;
        for (auto *at = static_cast<const char *>(data->data()), *end = at + data->size(); at != end;) {
            uint32_t length = *reinterpret_cast<const uint32_t *>(at + 16);
            blocks[at] = {at + 32, length};
            at += 32 + (length + 15) / 16 * 16;
        }
        auto words = [&](const char *name) { return reinterpret_cast<const int32_t *>(blocks.at(name).data()); };
        const int32_t *inputs = words("inputs"), *outputs = words("outputs"), size = *words("scratch_size");
        auto *scratch = static_cast<char *>(context.get_temp_allocator()->allocate(size, 16));
        if (!scratch) return Error::MemoryAllocationFailed;
        memset(scratch, 0x5a, size);
        for (int i = 0; i != inputs[0]; ++i) {
            auto &tensor = arguments[i]->toTensor();
            memcpy(scratch + inputs[9 * i + 8], tensor.const_data_ptr(), tensor.nbytes());
        }
        auto stream = blocks.at("cmd_data"), weights = blocks.at("weight_data");
        if (driver(stream.data(), stream.size(), weights.data(), weights.size(), scratch, size, ethosu_fast_scratch_size))
            return Error::InvalidProgram;
        for (int i = 0; i != outputs[0]; ++i) {
            auto &tensor = arguments[inputs[0] + i]->toTensor();
            memcpy(tensor.mutable_data_ptr(), scratch + outputs[9 * i + 8], tensor.nbytes());
        }
        return Error::Ok;
    }
} backend;

const Error registered = register_backend({"EthosUBackend", &backend});

}  // namespace

// Verifies the whole file first. Inputs and outputs must be planned.
extern "C" int run(const void *pte, size_t size, void **inputs, void **outputs, size_t fast_bytes)
{
    runtime_init();
    ethosu_fast_scratch_size = fast_bytes;
    executorch::extension::BufferDataLoader loader(pte, size);
    auto program = Program::load(&loader, Program::Verification::InternalConsistency);
    if (!program.ok()) return static_cast<int>(program.error());
    auto meta = program->method_meta("forward");
    std::vector<std::vector<uint8_t>> storage = {std::vector<uint8_t>(1 << 20), std::vector<uint8_t>(1 << 22)};
    std::vector<Span<uint8_t>> spans;
    for (size_t i = 0; i != meta->num_memory_planned_buffers(); ++i) {
        auto &buffer = storage.emplace_back(*meta->memory_planned_buffer_size(i), 0x5a);
        spans.push_back({buffer.data(), buffer.size()});
    }
    HierarchicalAllocator planned({spans.data(), spans.size()});
    MemoryAllocator pool(storage[0].size(), storage[0].data()), scratch(storage[1].size(), storage[1].data());
    MemoryManager memory(&pool, &planned, &scratch);
    auto method = program->load_method("forward", &memory);
    if (!method.ok()) return static_cast<int>(method.error());
    method_pool_used = pool.used_size();
    std::vector<EValue> values(method->inputs_size());
    if (method->get_inputs(values.data(), values.size()) != Error::Ok) return -1;
    for (size_t i = 0; i != values.size(); ++i)
        memcpy(values[i].toTensor().mutable_data_ptr(), inputs[i], values[i].toTensor().nbytes());
    if (Error error = method->execute(); error != Error::Ok) return static_cast<int>(error);
    for (size_t i = 0; i != method->outputs_size(); ++i) {
        auto &tensor = method->get_output(i).toTensor();
        memcpy(outputs[i], tensor.const_data_ptr(), tensor.nbytes());
    }
    return 0;
}
