#include "diagnostics/model/program/rank_variables.h"

#include <algorithm>

#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

const std::string* value_in(const std::vector<FrameVariables>* frames, const FrameVariables& function,
                            const std::string& name) {
  if (frames == nullptr) return nullptr;
  const auto frame = std::find_if(frames->begin(), frames->end(), [&](const FrameVariables& one) {
    return one.function == function.function && base_name(one.file) == base_name(function.file);
  });
  if (frame == frames->end()) return nullptr;
  const auto found = std::find_if(frame->variables.begin(), frame->variables.end(),
                                  [&](const Variable& one) { return one.name == name; });
  return found != frame->variables.end() ? &found->value : nullptr;
}

}  // namespace

RankVariables::RankVariables(const JobModel& model, const Snapshot* snapshot, Rank rank)
    : frames_{model.program.raised_by(model.layout, rank)} {
  if (snapshot == nullptr || !snapshot->ranks.contains(rank)) return;
  const auto& whole = snapshot->processes_of(rank);
  const auto is_of_main_thread = [](const FrameVariables& frame) { return frame.tid == frame.pid; };
  if (frames_ != nullptr && std::none_of(whole.variables.begin(), whole.variables.end(), is_of_main_thread)) return;
  stacks_ = &whole;
  frames_ = &whole.variables;
  if (whole.rank != rank) changes_ = &snapshot->ranks.at(rank).variables;
}

std::vector<FrameVariables> RankVariables::on_blocking_path() const {
  if (stacks_ == nullptr) return frames_ != nullptr ? *frames_ : std::vector<FrameVariables>{};
  std::vector<FrameVariables> path;
  const auto chain = chain_to_blocking_thread(*stacks_);
  for (auto view = chain.rbegin(); view != chain.rend(); ++view) {
    std::copy_if(frames_->begin(), frames_->end(), std::back_inserter(path), [&](const FrameVariables& frame) {
      return frame.pid == view->process->pid && frame.tid == view->thread->tid;
    });
  }
  for (auto& frame : path) {
    for (auto& variable : frame.variables) {
      if (const auto* own = value_in(changes_, frame, variable.name)) variable.value = *own;
    }
    std::erase_if(frame.variables, [](const Variable& variable) { return variable.value.empty(); });
  }
  return path;
}

const std::string* RankVariables::value_of(const FrameVariables& function, const std::string& name) const {
  const auto* value = value_in(changes_, function, name);
  if (value == nullptr) value = value_in(frames_, function, name);
  return value != nullptr && !value->empty() ? value : nullptr;
}

const Variable* RankVariables::first_named(Words names) const {
  for (const auto* frames : {changes_, frames_}) {
    for (std::size_t index = 0; frames != nullptr && index < frames->size(); ++index) {
      for (const auto& variable : (*frames)[index].variables) {
        if (is_one_of(variable.name, names) && !variable.value.empty()) return &variable;
      }
    }
  }
  return nullptr;
}

}  // namespace rankwatch
