// Apart from page_table.h, because the kernels need only this.
#pragma once

namespace snug::backends {

// The tokens in a page of the KV cache.
inline constexpr int page_tokens = 64;

}  // namespace snug::backends
