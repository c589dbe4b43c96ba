// The process that libsnug starts for a model. It holds all that a server would, so that its caller's holds nothing.
#pragma once

namespace snug::cli {

// Takes calls until the library closes the model, and then ends the process. Throws if no library started it.
[[noreturn]] void host_for_library();

}  // namespace snug::cli
