// One function for each command. Each throws when it fails.
#pragma once

#include "cli/console.h"
#include "cli/options.h"

namespace snug::cli {

void run_command(const Options& options, Console& console);
void serve_command(const Options& options, Console& console);
void ps_command(const Options& options, Console& console);
void stop_command(const Options& options, Console& console);
void plan_command(const Options& given, Console& console);
void bench_command(const Options& options, Console& console);
void perplexity_command(const Options& options, Console& console);
void quantize_command(const Options& options, Console& console);
void tokenize_command(const Options& options, Console& console);
void machine_command(const Options& options, Console& console);
void pull_command(const Options& options, Console& console);
void push_command(const Options& options, Console& console);
void create_command(const Options& options, Console& console);
void list_command(const Options& options, Console& console);
void show_command(const Options& options, Console& console);
void remove_command(const Options& options, Console& console);
void copy_command(const Options& options, Console& console);

}  // namespace snug::cli
