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

std::string json_line(const plan::Plan& plan, std::span<const plan::Alternative> alternatives);
std::string json_line(const plan::Refusal& refusal);
std::string json_line(const Answer& answer);
std::string json_line(const Perplexity& result);
std::string json_line(const store::Listing& listing);
std::string json_line(const store::Description& model);
std::string json_line(std::span<const Token> tokens);

}  // namespace snug::cli
