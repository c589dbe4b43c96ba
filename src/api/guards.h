// Who may use the server. Each check throws an http::StatusError.
#pragma once

#include <string>
#include <vector>

#include "http/exchange.h"

namespace snug::api {

struct Guards {
  bool checks_host = true;           // as it must on loopback, where a web page's own name could be made to lead
  std::vector<std::string> origins;  // beside this machine's pages and apps; "*" stands for any text
  std::vector<std::string> keys;     // any one will do; without any, none is needed

  void check_host(const http::Exchange& exchange) const;

  // Adds the headers that let an allowed page read the reply.
  void check_origin(http::Exchange& exchange) const;

  void check_key(http::Exchange& exchange) const;
};

// For a browser that asks before it sends a request.
void answer_preflight(http::Exchange& exchange);

}  // namespace snug::api
