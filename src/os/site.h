// Where this process runs, for one that works with others on other hosts.
#pragma once

#include <chrono>
#include <string>

namespace snug::os {

std::string host_name();

// Whether the name leads to one of this host's own addresses.
bool is_this_host(const std::string& name);

// Undoes a binding to fewer cores than the parent may use, on systems that have such.
void take_cores_of_parent();

void set_variable_unless_set(const char* name, const char* value);

// Whether standard input has data, or has ended, by then.
bool input_comes_within(std::chrono::milliseconds timeout);

}  // namespace snug::os
