#include "common/pipeline/matrix_file.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace buildml::pipeline {

const Value* MatrixFilePath(const Value& matrix) {
  const Value* path = matrix.Find("file");
  // A template that is one expression may come to a list, and so is an axis.
  return path != nullptr && path->is_text() ? path : nullptr;
}

Value MergeMatrixFile(const Value& matrix, const Value& content, Diagnostics& diagnostics) {
  if (content.is_unknown()) return content;
  if (!content.is_map() && !content.is_list()) {
    diagnostics.Add(content.at(), absl::StrCat("a matrix file holds a map of axes or a list of "
                                               "cells, but this one holds ",
                                               content.KindName()));
    return Value::Unknown();
  }
  if (const Value* from = content.Find("from")) {
    diagnostics.Add(from->at(), "\"from\" cannot be in a matrix file; write it beside \"file\"");
    return Value::Unknown();
  }
  std::vector<Value::Member> members = content.members();
  if (content.is_list()) members.push_back({"include", content.at(), content});
  for (Value::Member& member : members) {
    const Value* own = member.key == "file" ? nullptr : matrix.Find(member.key);
    if (own == nullptr || own->is_null()) continue;
    const bool adds = member.key == "include" || member.key == "exclude";
    member.value = adds ? Value::List({member.value, *own}).At(own->at()) : *own;
  }
  const Value merged = Value::Map(members);
  for (const Value::Member& own : matrix.members()) {
    if (own.key != "file" && merged.Find(own.key) == nullptr) members.push_back(own);
  }
  return Value::Map(std::move(members)).At(matrix.at());
}

}  // namespace buildml::pipeline
