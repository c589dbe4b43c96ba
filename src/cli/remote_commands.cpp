// The commands that only speak to a running server.
#include <cstdio>

#include "base/strings.h"
#include "cli/commands.h"
#include "cli/remote.h"
#include "cli/store_views.h"

namespace snug::cli {
namespace {

// RFC 3339, to the second.
std::chrono::sys_seconds parse_time(const std::string& text) {
  using namespace std::chrono;
  int y = 0;
  unsigned mo = 0;
  unsigned d = 0;
  int h = 0;
  int mi = 0;
  int s = 0;
  std::sscanf(text.c_str(), "%4d-%2u-%2uT%2d:%2d:%2d", &y, &mo, &d, &h, &mi, &s);
  const sys_seconds local = sys_days(year(y) / month(mo) / day(d)) + hours(h) + minutes(mi) + seconds(s);
  const std::size_t zone = text.find_first_of("+-", text.find('T'));
  if (zone == std::string::npos || std::sscanf(text.c_str() + zone + 1, "%2d:%2d", &h, &mi) != 2) return local;
  return local + (text[zone] == '-' ? 1 : -1) * (hours(h) + minutes(mi));
}

}  // namespace

void ps_command(const Options& options, Console& console) {
  const api::Field reply(Remote(options).call("/api/ps"));
  json::Array documents;
  std::vector<RunningModel> models;
  for (const api::Field& model : reply["models"].items()) {
    const std::string name = model["name"].string().value_or("");
    if (!lower_case(name).starts_with(lower_case(options.model))) continue;
    documents.push_back(*model.whole());
    models.push_back(
        {name, model["digest"].string().value_or(""), static_cast<Bytes>(model["size"].integer64().value_or(0)),
         static_cast<Bytes>(model["size_vram"].integer64().value_or(0)),
         model["context_length"].integer64().value_or(0), parse_time(model["expires_at"].string().value_or(""))});
  }
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  console.print(options.json ? json::dump(json::Object{{"models", documents}}) + "\n" : ps_view(models, now));
}

void stop_command(const Options& options, Console& /*console*/) {
  Remote(options).call("/api/generate", {{"model", options.model}, {"keep_alive", 0}});
}

}  // namespace snug::cli
