// The results that --json prints, each as one line. Scripts rely on these keys.
#pragma once

#include <span>
#include <string>

#include "base/token.h"
#include "plan/alternatives.h"
#include "plan/plan.h"
#include "store/catalog.h"

namespace snug::cli {

struct Answer;
struct Perplexity;

std::string to_json(const plan::Plan& plan, std::span<const plan::Alternative> alternatives);
std::string to_json(const plan::Refusal& refusal);
std::string to_json(const Answer& answer);
std::string to_json(const Perplexity& result);
std::string to_json(const store::Listing& listing);
std::string to_json(const store::Description& model);
std::string to_json(std::span<const Token> tokens);

}  // namespace snug::cli
