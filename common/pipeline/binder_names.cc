// The part of Binder that lists what a context holds, for expressions such as `toJSON(needs)`.

#include <set>
#include <string>
#include <vector>

#include "common/base/text.h"
#include "common/pipeline/binder.h"

namespace buildml::pipeline {
namespace {

Value ListOfNames(const std::set<std::string>& names, Origin origin) {
  std::vector<Value> items;
  for (const std::string& name : names) {
    if (IsUtf8(name)) items.push_back(Value::Text(name, origin));
  }
  return Value::List(std::move(items)).From(origin);
}

}  // namespace

Value Binder::NamesIn(const Call& call, const Instance* instance, const Reference& partial) {
  std::set<std::string> names;
  if (partial.context == Context::kParams) {
    for (const auto& [name, param] : call.file->params) names.insert(name);
    return ListOfNames(names, Origin::kAuthor);
  }
  if (partial.context == Context::kEvent) {
    if (submission_ == nullptr) return Value::Unknown(Origin::kEvent);
    for (const auto& [name, text] : submission_->event.values) names.insert(name);
    return ListOfNames(names, Origin::kEvent);
  }
  if (partial.path.size() == 1) return ListOfNames({"outputs", "result"}, Origin::kAuthor);
  // Without an instance the expression is under `returns`, which can read every job of its file.
  const auto among = [&](const auto& index, const auto& upstreams) {
    if (!partial.path.empty()) {
      const auto job = index.find(partial.path[0]);
      return job == index.end() ? Value::Unknown() : OutputNames(upstreams[job->second]);
    }
    for (const auto& entry : index) names.insert(entry.first);
    return ListOfNames(names, Origin::kAuthor);
  };
  return instance == nullptr ? among(call.file->job_index, call.jobs)
                             : among(instance->job->need_index, instance->needs);
}

Value Binder::OutputNames(const std::vector<const Instance*>& upstreams) {
  std::set<std::string> names;
  Origin origin = Origin::kAuthor;
  for (const Instance* upstream : upstreams) {
    if (upstream->job->is_call()) {
      // A call that never got its cells has returned nothing.
      if (upstream->placeholder && bindings_ != nullptr) continue;
      if (upstream->callee == nullptr) return Value::Unknown();
      for (const Value::Member& member : upstream->callee->file->returns.members()) {
        names.insert(member.key);
      }
    } else {
      origin = Origin::kUpstream;
      const Upstream* ended = bindings_ == nullptr ? nullptr : UpstreamOf(upstream->first_cell);
      if (ended == nullptr) return Value::Unknown(origin);
      for (const auto& [name, text] : ended->values) names.insert(name);
    }
  }
  return ListOfNames(names, origin);
}

}  // namespace buildml::pipeline
