#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cli/answer.h"
#include "cli/terminal.h"
#include "cli/time_text.h"
#include "cli/trace_view.h"
#include "proto/ranks.h"
#include "proto/shown_recipe.h"

namespace vramcast::cli {
namespace {

using Row = std::vector<std::string>;

void print_room(const Prediction& prediction) {
  const auto& [at_least, at_most] = prediction.recorded_room.value();
  const std::string amount =
      !at_most               ? "at least " + to_string(at_least)
      : *at_most == at_least ? to_string(at_least)
                             : fmt::format("{} to {}", to_string(at_least), to_string(*at_most));
  print_line(fmt::format("  It had {} for PyTorch. --gpu or --memory asks about another.", amount));
  if (const auto& placed = prediction.placements; placed && placed->allocations > 0) {
    print_line(fmt::format("  The model puts {} of {} at the recorded address.",
                           placed->same_address, counted(placed->allocations, "allocation")));
  }
}

std::string bound_text(const ErrorBound& bound) {
  if (!bound.more) return "no bound";
  if (*bound.more == bound.less) return bound.less == Bytes() ? "" : "+/-" + to_string(bound.less);
  if (*bound.more == Bytes()) return "-" + to_string(bound.less);
  return "+" + to_string(*bound.more) +
         (bound.less == Bytes() ? "" : ", -" + to_string(bound.less));
}

void print_doubt(const Prediction& prediction) {
  for (const Doubt& one : prediction.doubts) {
    if (one.is_warning && !prediction.oom) print_paragraph("Beware: " + one.sentence() + ".", "  ");
  }
  const auto was_cut_short = [](const Doubt& one) {
    return one.id == DoubtId::kIncomplete && !one.has_bound();
  };
  if (prediction.oom && prediction.margin &&
      std::ranges::any_of(prediction.doubts, was_cut_short)) {
    print_line("  The traced run broke off, so the whole job may lack far more.");
  }
  if (prediction.verdict != Verdict::kClose) return;
  const auto unbounded =
      std::ranges::find_if(prediction.doubts, [](const Doubt& one) { return !one.has_bound(); });
  if (unbounded != prediction.doubts.end() && !prediction.oom) {
    print_line(
        fmt::format("  The replay succeeds, but there is no bound to the error: see `{}` {}.",
                    unbounded->name(), unbounded->is_warning ? "above" : "below"));
  } else if (prediction.margin) {
    print_line("  That is within this prediction's error, so it could go either way.");
  } else {
    print_line("  The recording does not show that the card had room enough for this.");
  }
}

void print_devices(const Prediction& prediction) {
  std::vector<Row> rows = {{"", "allocated", "reserved", "device"}};
  for (const DevicePeaks& peaks : prediction.devices) {
    rows.push_back({fmt::format("cuda:{}", peaks.device), to_string(peaks.allocated),
                    to_string(peaks.reserved), to_string(prediction.on_device(peaks))});
  }
  print_line("Each device; the figures above are the fullest one's");
  print_table(rows, "lrrr", "  ");
}

void print_ranks(const Prediction& prediction) {
  std::vector<Row> rows = {{"", "verdict", "allocated", "reserved", "device"}};
  for (const RankVerdict& kind : prediction.ranks) {
    rows.push_back({ranks_text(kind.ranks), verdict_name(kind.verdict), to_string(kind.allocated),
                    to_string(kind.reserved), to_string(kind.device)});
  }
  print_line(fmt::format("Each kind of rank; the figures above are rank {}'s", prediction.rank));
  print_table(rows, "llrrr", "  ");
}

void print_streams(const Prediction& prediction) {
  const auto row = [&](const char* when, bool succeeds, const DevicePeaks& peaks) {
    return Row{when, to_string(peaks.reserved) + " reserved", succeeds ? "succeeds" : "runs out"};
  };
  print_line("Memory that streams share is reused");
  print_table(
      {row("at once, as above", !prediction.oom, prediction.peaks),
       row("only once the host has waited", prediction.late->succeeds, prediction.late->peaks)},
      "lrl", "  ");
}

void print_holders(const std::vector<Holder>& holders) {
  constexpr size_t kMostShown = 8;
  std::vector<Row> rows;
  for (const Holder& holder : std::span(holders).first(std::min(holders.size(), kMostShown))) {
    const char* unknown =
        holder.predates_recording ? "before the recording began" : "no line recorded";
    const std::string name = holder.source + holder.op;
    rows.push_back({to_string(holder.bytes), counted(holder.storages, "block"),
                    name.empty() ? unknown : name});
  }
  Holder rest;
  for (const Holder& holder : std::span(holders).subspan(rows.size())) {
    rest.bytes += holder.bytes;
    rest.storages += holder.storages;
  }
  if (rest.storages > 0) {
    rows.push_back(
        {to_string(rest.bytes), counted(rest.storages, "block"), "elsewhere; --json lists all"});
  }
  print_line();
  print_line("At the peak, by where it was allocated");
  print_table(rows, "rrl", "  ");
}

void print_peaks(const Answer& answer) {
  const Prediction& prediction = answer.prediction;
  const std::string range = prediction.device_high
                                ? fmt::format("{} to {}", to_string(prediction.device_low),
                                              to_string(*prediction.device_high))
                                : to_string(prediction.device_low) + " or more";
  print_line(prediction.oom ? "Peaks, on a card with no limit" : "Peaks");
  print_table({{"allocated", to_string(prediction.peaks.allocated), "in live tensors"},
               {"reserved", to_string(prediction.peaks.reserved), "by PyTorch's allocator"},
               {"device", to_string(prediction.on_device(prediction.peaks)),
                (prediction.spilled > Bytes() ? "with what spills: " : "as nvidia-smi shows it: ") +
                    range}},
              "lrl", "  ");
  if (prediction.flushes > 0) {
    print_line(fmt::format(
        "  To get by, the allocator flushes its cache {}{}.", counted(prediction.flushes, "time"),
        prediction.smaller_workspaces == 0
            ? ""
            : ", and cuDNN takes " + counted(prediction.smaller_workspaces, "smaller workspace")));
  }
  if (const WorstStep& worst = prediction.worst_step; worst.stands_out) {
    print_line(fmt::format("  The worst is step {}, {} phase{}{}.", worst.site.step,
                           worst.site.phase, worst.shapes.empty() ? "" : ", traced with ",
                           inputs_line(worst.shapes)));
  }
  if (prediction.devices.size() > 1) print_devices(prediction);
  if (prediction.ranks.size() > 1) print_ranks(prediction);
  if (prediction.late) print_streams(prediction);
  if (prediction.holders) print_holders(*prediction.holders);
  if (answer.verified) {
    print_line(fmt::format("Verified on the virtual device: {} {} allocated and {} reserved",
                           answer.verified->fits ? "it fits, with" : "it runs out of memory, after",
                           to_string(answer.verified->peak_allocated),
                           to_string(answer.verified->peak_reserved)));
  }
}

std::string pools_line(const FailedRequest& request) {
  if (request.private_pools == Bytes()) return {};
  return fmt::format(
      "{} in the private pools of CUDA graphs or MemPools, and {} in the eager cache; neither "
      "can use what the other has free",
      to_string(request.private_pools), to_string(request.reserved - request.private_pools));
}

void print_failure(const OutOfMemory& oom, bool has_steps) {
  print_line(has_steps
                 ? fmt::format("Out of memory in step {}, {} phase", oom.site.step, oom.site.phase)
                 : "Out of memory");
  print_table(failure_rows(oom), "ll", "  ");
}

void print_single(const Answer& answer, bool has_steps) {
  print_verdict(answer.prediction);
  if (answer.limits) print_limits(*answer.limits);
  if (const auto& limits = answer.size_limits) {
    print_line(limits->largest == 0
                   ? fmt::format("No value of {} fits, not even 1.", limits->name)
                   : fmt::format("Largest {}: {}. Largest that is sure to fit: {}.", limits->name,
                                 limits->largest,
                                 limits->safe > 0 ? std::to_string(limits->safe) : "none"));
  }
  print_line();
  if (answer.prediction.oom) {
    print_failure(*answer.prediction.oom, has_steps);
    print_line();
  }
  print_peaks(answer);
  if (answer.prediction.time)
    print_time(*answer.prediction.time, answer.prediction.oom.has_value());
}

Row sweep_row(const Answer& answer) {
  const Prediction& prediction = answer.prediction;
  Row row = {prediction.scenario.gpu->id.empty() ? "-" : prediction.scenario.gpu->id,
             to_string(prediction.scenario.capacity),
             prediction.scenario.batch > 0 ? std::to_string(prediction.scenario.batch) : "-",
             verdict_name(prediction.verdict),
             to_string(prediction.margin.value_or(Bytes())),
             to_string(prediction.peaks.allocated),
             to_string(prediction.peaks.reserved),
             to_string(prediction.on_device(prediction.peaks))};
  if (answer.limits) {
    row.push_back(std::to_string(answer.limits->largest));
    row.push_back(std::to_string(answer.limits->safe));
  }
  if (answer.size_limits) {
    row.push_back(std::to_string(answer.size_limits->largest));
    row.push_back(std::to_string(answer.size_limits->safe));
  }
  if (answer.verified) {
    row.push_back(answer.verified->fits ? "fits in " + to_string(answer.verified->peak_reserved)
                                        : "oom");
  }
  return row;
}

void print_sweep(const std::vector<Answer>& list) {
  std::vector<Row> rows = {
      {"gpu", "capacity", "batch", "verdict", "margin", "allocated", "reserved", "device"}};
  if (list.front().limits) rows[0].insert(rows[0].end(), {"max batch", "safe batch"});
  if (const auto& limits = list.front().size_limits) {
    rows[0].insert(rows[0].end(), {"max " + limits->name, "safe " + limits->name});
  }
  if (std::ranges::any_of(list, [](const Answer& one) { return one.verified.has_value(); })) {
    rows[0].emplace_back("verified");
  }
  for (const Answer& answer : list) rows.push_back(sweep_row(answer));
  std::string alignment = std::string("lrrlrrrrrrr").substr(0, rows[0].size());
  const auto add_column = [&](const char* title, char align, auto cell) {
    for (Row& row : rows) row.resize(alignment.size());
    rows[0].emplace_back(title);
    for (size_t i = 0; i < list.size(); ++i) rows[i + 1].push_back(cell(list[i].prediction));
    alignment += align;
  };
  const auto has = [&](auto test) { return std::ranges::any_of(list, test, &Answer::prediction); };
  if (has([&](const Prediction& one) { return one.world != list.front().prediction.world; })) {
    add_column("world", 'r', [](const Prediction& one) { return std::to_string(one.world); });
  }
  if (has([](const Prediction& one) { return one.ranks.size() > 1; })) {
    add_column("fullest rank", 'r', [](const Prediction& one) { return std::to_string(one.rank); });
  }
  if (list.front().prediction.scenario.spill > Bytes()) {
    add_column("spilled", 'r', [](const Prediction& one) { return to_string(one.spilled); });
  }
  if (list.front().prediction.time) {
    const auto of_time = [](auto text) {
      return [=](const Prediction& one) { return one.time && !one.oom ? text(*one.time) : "-"; };
    };
    add_column("step", 'r', of_time([](const StepTime& time) { return duration_text(time.step); }));
    add_column("samples/s", 'r', of_time(samples_text));
    add_column("bound by", 'l',
               of_time([](const StepTime& time) { return bound_name(time.bound); }));
  }
  print_table(rows, alignment);
  print_line(fmt::format("The verdicts are for {}.", list.front().prediction.covers));
}

}  // namespace

// In a sweep, each is given once, with the cards that it concerns unless that is all of them.
void print_assumptions(const std::vector<Answer>& list) {
  struct Shared {
    Row row;
    std::vector<std::string> gpus;
  };
  std::vector<Shared> all;
  std::vector<std::string> all_gpus;
  const auto add_once = [](std::vector<std::string>& ids, const std::string& id) {
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  };
  for (const Answer& answer : list) add_once(all_gpus, answer.prediction.scenario.gpu->id);
  for (const Answer& answer : list) {
    for (const Doubt& doubt : answer.prediction.doubts) {
      // In a sweep, the bytes differ from row to row.
      const bool has_size = list.size() == 1 || !doubt.has_bound();
      Row row = {doubt.name(), has_size ? bound_text(doubt.bound) : "", doubt.sentence()};
      if (doubt.id == DoubtId::kContext && all_gpus.size() > 1) {
        row.back() = "CUDA itself takes what `vramcast gpus` lists for each card";
      }
      auto shared = std::ranges::find(all, row, &Shared::row);
      if (shared == all.end()) shared = all.insert(shared, {row, {}});
      add_once(shared->gpus, answer.prediction.scenario.gpu->id);
    }
  }
  std::vector<Row> rows;
  for (Shared& shared : all) {
    if (shared.gpus.size() < all_gpus.size())
      shared.row.back() += " (" + joined(shared.gpus, ", ") + ")";
    rows.push_back(shared.row);
  }
  print_line("Assumptions");
  print_table(rows, "lrl", "  ");
}

std::vector<Row> failure_rows(const OutOfMemory& oom) {
  const FailedRequest& request = oom.request;
  std::vector<Row> rows = {
      {"module", oom.site.module},
      {"operator", oom.site.op},
      {"source", oom.site.source},
      {"traced with", inputs_line(oom.shapes)},
      {"device", request.device == 0 ? "" : fmt::format("cuda:{}", request.device)},
      {"request",
       request.is_start
           ? fmt::format("the recording begins with {} in use", to_string(request.requested))
           : fmt::format("tried to allocate {}, with {} free", to_string(request.requested),
                         to_string(request.free))},
      {"PyTorch",
       fmt::format("{} allocated, and {} reserved but unallocated", to_string(request.allocated),
                   to_string(request.reserved - request.allocated))},
      {"two pools", pools_line(request)}};
  std::erase_if(rows, [](const Row& row) { return row[1].empty(); });
  return rows;
}

void print_verdict(const Prediction& prediction) {
  const Scenario& scenario = prediction.scenario;
  std::string batch = scenario.batch > 0 ? fmt::format("batch {} ", scenario.batch) : "";
  for (const auto& [name, value] : scenario.sizes) batch += fmt::format("at {}={} ", name, value);
  const std::string taken =
      scenario.taken > Bytes() ? fmt::format(", {} taken", to_string(scenario.taken)) : "";
  if (!prediction.margin) {
    print_line(fmt::format("{}: on the recorded card, which is not named{}",
                           verdict_name(prediction.verdict), taken));
    print_doubt(prediction);
    return print_room(prediction);
  }
  const std::string margin = *prediction.margin >= Bytes()
                                 ? to_string(*prediction.margin) + " to spare"
                                 : to_string(-*prediction.margin) + " short";
  print_line(fmt::format("{}: {}on {} ({}{}), margin {}, for {}", verdict_name(prediction.verdict),
                         batch, scenario.gpu->id.empty() ? "a card" : scenario.gpu->card.name,
                         to_string(scenario.capacity), taken, margin, prediction.covers));
  if (prediction.ranks.size() > 1) {
    print_line(fmt::format("  The fullest GPU is that of rank {}, of {}.", prediction.rank,
                           prediction.world));
  }
  if (prediction.spilled > Bytes() && !prediction.oom) {
    print_line(
        fmt::format("  It does not fit the card itself: {} spills to host memory, which is slow.",
                    to_string(prediction.spilled)));
  }
  print_doubt(prediction);
}

void print_limits(const SizeLimits& limits) {
  print_line(limits.largest == 0
                 ? "No batch size fits, not even 1."
                 : fmt::format("Largest batch: {}. Largest that is sure to fit: {}.",
                               limits.largest,
                               limits.safe > 0 ? std::to_string(limits.safe) : "none"));
}

void print_answers_text(const Answers& answers) {
  print_line(fmt::format("{}: {}; {}", answers.path.string(), what_was_traced(answers.provenance),
                         what_was_seen(answers.provenance, answers.summary)));
  if (const std::string& settings = answers.list.front().prediction.allocator_settings;
      !settings.empty()) {
    print_line("the allocator starts with " + settings);
  }
  print_line();
  if (answers.list.size() == 1) {
    print_single(answers.list.front(), answers.provenance.source() != pb::Provenance::SNAPSHOT);
  } else {
    print_sweep(answers.list);
  }
  print_line();
  print_assumptions(answers.list);
}

}  // namespace vramcast::cli
