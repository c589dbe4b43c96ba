// Work with other hosts is refused here, at whichever of these calls comes first.
#include "base/error.h"
#include "os/external_program.h"
#include "os/listener.h"
#include "os/site.h"

namespace snug::os {
namespace {

[[noreturn]] void refuse_other_hosts() {
  fail(Failure::usage, "--hosts needs Open MPI, which does not run on Windows");
}

}  // namespace

struct Listener::State {};
Listener::Listener() { refuse_other_hosts(); }
Listener::~Listener() = default;
const std::string& Listener::path() const { refuse_other_hosts(); }
std::optional<Channel> Listener::accept(std::chrono::milliseconds /*timeout*/) const { refuse_other_hosts(); }
Channel connect_to(const std::string& /*path*/) { refuse_other_hosts(); }

struct ExternalProgram::State {};
ExternalProgram::ExternalProgram(std::vector<std::string> /*arguments*/) { refuse_other_hosts(); }
ExternalProgram::~ExternalProgram() = default;
bool ExternalProgram::running() { refuse_other_hosts(); }
std::string ExternalProgram::output() const { refuse_other_hosts(); }

std::string host_name() { refuse_other_hosts(); }
bool is_this_host(const std::string& /*name*/) { refuse_other_hosts(); }
void take_cores_of_parent() { refuse_other_hosts(); }
void set_variable_unless_set(const char* /*name*/, const char* /*value*/) { refuse_other_hosts(); }
bool input_comes_within(std::chrono::milliseconds /*timeout*/) { refuse_other_hosts(); }

}  // namespace snug::os
