// What Linux's files tell of this host and of the process's parent. Other systems give the empty answer.
#pragma once

#include <string>

#include "base/bytes.h"

namespace snug::os {

// The same for all containers on one machine, until it starts again.
std::string boot_id();

// Of the whole machine, whatever limits this process has.
Bytes machine_available_memory();

struct Parent {
  std::string program;  // its file's name
  bool reads_terminal = false;
};

Parent read_parent();

// False only if the system shows no device through which any driver could reach a graphics card.
bool may_have_graphics_card();

}  // namespace snug::os
