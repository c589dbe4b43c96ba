#include "scheduler/messages.h"

#include <cstring>
#include <tuple>
#include <type_traits>

#include "scheduler/words.h"

namespace snug::scheduler {
namespace {

template <typename T>
concept Plain = std::is_trivially_copyable_v<T>;

template <typename T>
concept Sequence = requires(T value) {
  value.resize(0);
};

using SharedText = std::shared_ptr<const std::string>;

template <typename T>
concept OnlyText =
    std::is_same_v<T, Notice> || std::is_same_v<T, Greeting> || std::is_same_v<T, Echo> || std::is_same_v<T, FileBytes>;

template <typename T>
concept Optional =
    std::is_same_v<T, std::shared_ptr<const plan::Spread>> || std::is_same_v<T, decltype(plan::Wishes::devices)>;

// Those that go between hosts. Only the leader has a draft model.
template <typename T>
auto members_for_hosts(T& value) {
  using Type = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Type, plan::Hosts>) {
    auto& [addresses, gateway, patience] = value;
    return std::tie(addresses, gateway, patience);
  } else if constexpr (std::is_same_v<Type, plan::Wishes>) {
    auto& [context, parallel, memory, for_server, threads, min_speed, kv_type, devices, gpu_memory, draft_tokens, draft,
           gpu_layers, images, hosts, least_batch, most_kv] = value;
    return std::tie(context, parallel, memory, for_server, threads, min_speed, kv_type, devices, gpu_memory,
                    draft_tokens, gpu_layers, images, hosts, least_batch, most_kv);
  } else if constexpr (std::is_same_v<Type, plan::Host>) {
    auto& [memory, available, swap, limited_by, bandwidth, cores, multiply_adds, spare_commit] = value;
    return std::tie(memory, available, swap, limited_by, bandwidth, cores, multiply_adds, spare_commit);
  } else if constexpr (std::is_same_v<Type, plan::Gpu>) {
    auto& [name, memory, free, bandwidth, max_allocation, shared, id, link, multiply_adds, traits, ceiling,
           unsupported] = value;
    return std::tie(name, memory, free, bandwidth, max_allocation, shared, id, link, multiply_adds, traits, ceiling,
                    unsupported);
  } else if constexpr (std::is_same_v<Type, plan::Machine>) {
    auto& [host, disk, gpus, peers] = value;
    return std::tie(host, disk, gpus);  // a host is not told of the others
  } else if constexpr (std::is_same_v<Type, plan::Site>) {
    auto& [system, limit, available] = value;
    return std::tie(system, limit, available);
  } else if constexpr (std::is_same_v<Type, plan::Contact>) {
    auto& [name, address, rank] = value;
    return std::tie(name, address, rank);
  } else if constexpr (std::is_same_v<Type, plan::LeftOut>) {
    auto& [name, reason] = value;
    return std::tie(name, reason);
  } else if constexpr (std::is_same_v<Type, plan::Share>) {
    auto& [contact, link, beside_leader, layers, machine, wishes, plan] = value;
    return std::tie(contact, link, beside_leader, layers, machine, wishes, plan);
  } else if constexpr (std::is_same_v<Type, plan::Spread>) {
    auto& [shares, own, pass_tokens, parcel_tokens, overhead_tokens, groups, left_out, hosts] = value;
    return std::tie(shares, own, pass_tokens, parcel_tokens, overhead_tokens, groups, left_out, hosts);
  } else if constexpr (std::is_same_v<Type, Survey>) {
    auto& [model_path, wants_cards] = value;
    return std::tie(model_path, wants_cards);
  } else if constexpr (std::is_same_v<Type, Surveyed>) {
    auto& [host_name, machine, site] = value;
    return std::tie(host_name, machine, site);
  } else if constexpr (std::is_same_v<Type, LoadShare>) {
    auto& [model, header_bytes, share, next_rank] = value;
    return std::tie(model, header_bytes, share, next_rank);
  } else if constexpr (std::is_same_v<Type, AskDigest>) {
    auto& [part, stretches] = value;
    return std::tie(part, stretches);
  } else {
    static_assert(OnlyText<Type>);
    auto& [text] = value;
    return std::tie(text);
  }
}

// A binding must name every member, so a new member cannot be left behind: this stops compiling.
template <typename T>
auto members(T& value) {
  using Type = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Type, Load>) {
    auto& [model, draft, plan] = value;
    return std::tie(model, draft, plan);
  } else if constexpr (std::is_same_v<Type, ModelFiles>) {
    auto& [paths, versions, adapter_scales] = value;
    return std::tie(paths, versions, adapter_scales);
  } else if constexpr (std::is_same_v<Type, Loss>) {
    auto& [cause, card, held, message, host] = value;
    return std::tie(cause, card, held, message, host);
  } else if constexpr (std::is_same_v<Type, plan::Plan>) {
    auto& [context, rope_context, parallel, kv_tokens, window_tokens, batch_tokens, threads, ring_slots, cushion,
           draft_tokens, draft_batch_tokens, kv_type, stages, borrowing, start_speed, speed, pages, devices, warnings,
           images, spread] = value;
    return std::tie(context, rope_context, parallel, kv_tokens, window_tokens, batch_tokens, threads, ring_slots,
                    cushion, draft_tokens, draft_batch_tokens, kv_type, stages, borrowing, start_speed, speed, pages,
                    devices, warnings, images, spread);
  } else if constexpr (std::is_same_v<Type, plan::DevicePlan>) {
    auto& [name, kind, layers, budget, limited_by, weights, kv, scratch, overhead, largest, id, traits, peak,
           expert_layers, start, shared] = value;
    return std::tie(name, kind, layers, budget, limited_by, weights, kv, scratch, overhead, largest, id, traits, peak,
                    expert_layers, start, shared);
  } else if constexpr (std::is_same_v<Type, engine::Request>) {
    auto& [id, prompt, sampling, max_tokens, end_tokens, bias, grammar, answered, top_logprobs, output, second, images,
           dictated, most_drafted, profiled] = value;
    return std::tie(id, prompt, sampling, max_tokens, end_tokens, bias, grammar, answered, top_logprobs, output, second,
                    images, dictated, most_drafted, profiled);
  } else if constexpr (std::is_same_v<Type, engine::Image>) {
    auto& [file, digest] = value;
    return std::tie(file, digest);
  } else if constexpr (std::is_same_v<Type, Event>) {
    auto& [id, done, token, finish, start, end, reused, drafted, accepted, logprob, top_logprobs, pooled, laps] = value;
    return std::tie(id, done, token, finish, start, end, reused, drafted, accepted, logprob, top_logprobs, pooled,
                    laps);
  } else if constexpr (std::is_same_v<Type, Held>) {
    auto& [holding, answers_grant] = value;
    return std::tie(holding, answers_grant);
  } else if constexpr (std::is_same_v<Type, engine::Holding>) {
    auto& [devices, weights, cache_tokens, card_tokens] = value;
    return std::tie(devices, weights, cache_tokens, card_tokens);
  } else if constexpr (std::is_same_v<Type, Loading>) {
    auto& [step, done, total] = value;
    return std::tie(step, done, total);
  } else if constexpr (std::is_same_v<Type, gpu::Card>) {
    auto& [id, name, memory, free, shares_host_memory, traits] = value;
    return std::tie(id, name, memory, free, shares_host_memory, traits);
  } else if constexpr (std::is_same_v<Type, CheckStages>) {
    auto& [card, model, shape, capacity] = value;
    return std::tie(card, model, shape, capacity);
  } else if constexpr (std::is_same_v<Type, Failed>) {
    auto& [id, failure, message] = value;
    return std::tie(id, failure, message);
  } else {
    return members_for_hosts(value);
  }
}

template <typename T>
void put(std::string& out, const T& value) {
  if constexpr (Plain<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, SharedText>) {
    put(out, value->size());
    out.reserve(out.size() + value->size() + KiB);  // or what follows would double the room
    out.append(*value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    put(out, value.size());
    out.append(value);
  } else if constexpr (Optional<T>) {
    put(out, static_cast<bool>(value));
    if (value) put(out, *value);
  } else if constexpr (Sequence<T>) {
    put(out, value.size());
    for (const auto& item : value) put(out, item);
  } else {
    std::apply([&](const auto&... member) { (put(out, member), ...); }, members(value));
  }
}

void expect(bool sound) {
  if (!sound) fail("a message between snug's processes is damaged");
}

template <typename T>
void get(std::string_view& in, T& value) {
  if constexpr (Plain<T>) {
    expect(in.size() >= sizeof value);
    std::memcpy(static_cast<void*>(&value), in.data(), sizeof value);
    in.remove_prefix(sizeof value);
  } else if constexpr (std::is_same_v<T, SharedText>) {
    std::string text;
    get(in, text);
    value = std::make_shared<std::string>(std::move(text));
  } else if constexpr (Optional<T>) {
    char is_there = 0;
    get(in, is_there);
    if (is_there == 0) return;
    expect(is_there == 1);
    std::remove_cvref_t<decltype(*value)> content;
    get(in, content);
    if constexpr (std::is_same_v<decltype(content), plan::Spread>) {
      value = std::make_shared<plan::Spread>(std::move(content));
    } else {
      value = std::move(content);
    }
  } else if constexpr (std::is_same_v<T, std::string>) {
    std::size_t size = 0;
    get(in, size);
    expect(size <= in.size());
    value = in.substr(0, size);
    in.remove_prefix(size);
  } else if constexpr (Sequence<T>) {
    std::size_t count = 0;
    get(in, count);
    expect(count <= in.size());
    value.resize(count);
    for (auto& item : value) get(in, item);
  } else {
    std::apply([&](auto&... member) { (get(in, member), ...); }, members(value));
  }
}

template <typename Variant>
std::string_view encode_variant(const Variant& message, std::string& buffer) {
  buffer.clear();
  put(buffer, static_cast<std::uint8_t>(message.index()));
  std::visit([&](const auto& alternative) { put(buffer, alternative); }, message);
  return buffer;
}

template <typename... Alternatives>
void decode_into(std::string_view in, std::variant<Alternatives...>& message) {
  std::uint8_t tag = 0;
  get(in, tag);
  std::size_t index = 0;
  ((index++ == tag ? get(in, message.template emplace<Alternatives>()) : void()), ...);
  expect(tag < index && in.empty());
}

template <typename Variant>
Variant decode_variant(std::string_view in) {
  Variant message;
  decode_into(in, message);
  return message;
}

}  // namespace

std::string_view encode(const Command& command, std::string& buffer) { return encode_variant(command, buffer); }

std::string_view encode(const Report& report, std::string& buffer) { return encode_variant(report, buffer); }

std::string_view encode(const Question& question, std::string& buffer) { return encode_variant(question, buffer); }

std::string_view encode(const Answer& answer, std::string& buffer) { return encode_variant(answer, buffer); }

std::string_view encode(const Word& word, std::string& buffer) { return encode_variant(word, buffer); }

Word decode_word(std::string_view message) { return decode_variant<Word>(message); }

Command decode_command(std::string_view message) { return decode_variant<Command>(message); }

Report decode_report(std::string_view message) { return decode_variant<Report>(message); }

Question decode_question(std::string_view message) { return decode_variant<Question>(message); }

Answer decode_answer(std::string_view message) { return decode_variant<Answer>(message); }

}  // namespace snug::scheduler
