#pragma once

// Tells, inside the command's own process, that a path is plain: that it means the same with the
// layer as without. Nothing here allocates or locks, since it runs in signal handlers and inside
// memory allocators. In doubt the answer is no.

#include <cstdint>
#include <string_view>

namespace vramcast::layer {

// A system call that the filter lets through. A failure is the negative errno.
long waved_call(long number, std::intptr_t first, std::intptr_t second, std::intptr_t third = 0,
                std::intptr_t fourth = 0, std::intptr_t fifth = 0);

enum class Use { kLook, kList };

// A link at the path's end is not followed.
bool is_plain(std::string_view path, Use use);

// Whether the link at the end of a plain path, if there is one, leads to a plain path.
bool leads_somewhere_plain(const char* path, Use use);

// Whether a file that exists has been changed, moved or removed in the layer.
bool covers_real_files();

}  // namespace vramcast::layer
