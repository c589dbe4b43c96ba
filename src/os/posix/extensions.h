// What Linux does better than POSIX can. linux/extensions.cpp has its ways, and posix/plain.cpp those of the others.
#pragma once

#include <string>

namespace snug::os {

struct OwnProgram {
  std::string file;  // to start
  std::string name;  // its first argument
};

OwnProgram own_program();

// False if `socket` does not lead to a living parent.
bool die_with_parent(int socket);

// Names this process, makes it the first choice when memory runs out, and keeps its threads small.
void settle_as_child(const char* name);

// Threads share one heap, which gives large blocks back at once.
void keep_heap_small();

// False, with errno set, if an earlier write has failed on its way to the disk.
bool start_writing_to_disk(int file);

}  // namespace snug::os
