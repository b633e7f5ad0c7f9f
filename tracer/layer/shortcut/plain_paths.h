#pragma once

// Tells, inside the command's own process, that a path is plain: that it means the same with the
// layer as without. Nothing here allocates or locks, since it runs in signal handlers and inside
// memory allocators. In doubt the answer is no.

#include <cstdint>
#include <string_view>

#include "tracer/layer/touched_paths.h"

namespace vramcast::layer {

// A system call that the filter lets through. A failure is the negative errno.
long waved_call(long number, std::intptr_t first, std::intptr_t second, std::intptr_t third = 0,
                std::intptr_t fourth = 0, std::intptr_t fifth = 0);

enum class Use { kLook, kList };

// A link at the path's end is not followed.
bool is_plain(std::string_view path, Use use);

bool is_in_plain_folder();

// Whether the link at the end of a plain path, if there is one, leads to a plain path.
bool leads_somewhere_plain(const char* path, Use use);

// These two are for after a path has been found plain.
Covered covered();
bool is_plain_inode(std::uint64_t inode);

// Null in a process that was not told of the layer.
const TouchedPaths* touched_paths();

}  // namespace vramcast::layer
