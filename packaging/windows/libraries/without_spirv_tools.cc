// All that shaderc asks of SPIRV-Tools. It gets to these only for optimisation and assembly, and then fails.
#include <libshaderc_util/spirv_tools_wrapper.h>

namespace shaderc_util {

static bool refuse(std::string *reason) {
    *reason = "this shaderc was built without SPIRV-Tools";
    return false;
}

bool SpirvToolsAssemble(Compiler::TargetEnv, Compiler::TargetEnvVersion, const string_piece, spv_binary *,
                        std::string *reason) {
    return refuse(reason);
}

bool SpirvToolsDisassemble(Compiler::TargetEnv, Compiler::TargetEnvVersion, const std::vector<uint32_t> &,
                           std::string *reason) {
    return refuse(reason);
}

bool SpirvToolsOptimize(Compiler::TargetEnv, Compiler::TargetEnvVersion, const std::vector<PassId> &,
                        std::vector<uint32_t> *, std::string *reason) {
    return refuse(reason);
}

} // namespace shaderc_util

void spvBinaryDestroy(spv_binary) {}
