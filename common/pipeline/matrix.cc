#include "common/pipeline/matrix.h"

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/pipeline/keys.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostKeys = 64;
// Before `exclude` is applied, a matrix may have this many times the limit on jobs.
constexpr double kExcludeAllowance = 10;

using SettingPtr = std::shared_ptr<const Setting>;

SettingPtr MakeSetting(const std::string& key, const Value& value, bool is_axis,
                       bool is_data = false) {
  std::optional<std::string> label;
  if (is_axis) {
    label = is_data || value.origin() == Origin::kComputed ? LabelOfData(value) : LabelOf(value);
  }
  return std::make_shared<const Setting>(Setting{key, value, std::move(label)});
}

// Whether `value` matches `pattern`, a value in `include` or `exclude`. A map matches the maps that
// have at least its members.
bool Matches(const Value& pattern, const Value& value) {
  if (pattern.is_unknown()) return false;
  if (!pattern.is_map()) return LabelOf(pattern) == LabelOf(value);
  return value.is_map() &&
         std::ranges::all_of(pattern.members(), [&value](const Value::Member& member) {
           const Value* actual = value.Find(member.key);
           return Matches(member.value, actual == nullptr ? Value() : *actual);
         });
}

bool Selects(const Value& pattern, const Setting& setting) {
  if (pattern.is_map() || pattern.is_unknown() || !setting.label)
    return Matches(pattern, setting.value);
  return LabelOf(pattern) == setting.label;
}

class MatrixExpander {
 public:
  MatrixExpander(const Field& field, bool is_data, int most_rows)
      : field_(field), record_(field, kMatrixKeys), is_data_(is_data), most_rows_(most_rows) {}

  std::vector<Row> Expand(const Matrix* from) {
    const int64_t errors = field_.diagnostics().reported();
    const auto failed = [&] { return field_.diagnostics().reported() != errors; };
    ReadAxes();
    if (from != nullptr) {
      Derive(*from);
    } else {
      Multiply();
    }
    if (failed()) return {};
    const size_t before = rows_.size();
    Exclude();
    Include();
    if (failed()) return {};
    if (rows_.empty()) {
      field_.Fail(before == 0 ? "it has 0 cells; give it an axis, \"include\" or \"from\""
                              : absl::StrCat("it has 0 cells: \"exclude\" removes all ", before));
    }
    if (rows_.size() > static_cast<size_t>(most_rows_))
      RefuseSize(static_cast<double>(rows_.size()));
    return failed() ? std::vector<Row>() : std::move(rows_);
  }

  std::vector<Row> Excluded() const {
    std::vector<Row> rows;
    rows.reserve(excluded_.size());
    for (const SettingPtr& setting : excluded_) rows.push_back({.settings = {setting}});
    return rows;
  }

 private:
  bool Spend(size_t rows) {
    return field_.diagnostics().Spend(rows * 4 * (axes_.size() + 1), field_.value().at());
  }

  void RefuseSize(double count) {
    field_.Fail(absl::StrFormat("it has %.15g cells, over the limit of %d jobs in a run", count,
                                most_rows_));
  }

  bool IsAxis(const std::string& key) const { return std::ranges::find(axes_, key) != axes_.end(); }

  void ReadAxes() {
    for (const Field::Entry& entry : field_.Entries()) {
      if (kMatrixKeys.Has(entry.key) || !entry.field.present() || !entry.CheckName()) continue;
      if (axes_.size() == kMostKeys) {
        field_.Fail(absl::StrCat("it has more than ", kMostKeys, " axes"));
        return;
      }
      axes_.push_back(entry.key);
      values_.push_back(ReadValues(entry));
    }
  }

  std::vector<SettingPtr> ReadValues(const Field::Entry& axis) const {
    const Value& list = axis.field.value();
    if (list.is_unknown()) return {MakeSetting(axis.key, list, /*is_axis=*/true)};
    if (axis.key == "file" && list.is_text()) {
      axis.field.Fail("the path of a matrix file is written out, and holds no expression");
    } else if (!list.is_list()) {
      axis.field.Expected("a list of values, such as [a, b]");
    } else if (list.items().empty()) {
      axis.field.Fail("it has no values, so the matrix has 0 cells");
    }
    std::vector<SettingPtr> values;
    for (const Value& value : list.items()) {
      if (!values.emplace_back(MakeSetting(axis.key, value, /*is_axis=*/true, is_data_))->label) {
        axis.field.diagnostics().Add(
            value.at(),
            absl::StrCat("a map in ", Quote(axis.key), " needs a \"name\", to name its cells",
                         DidYouMean(axis.key, kMatrixKeys.List())));
      }
    }
    return values;
  }

  void Multiply() {
    if (record_["axes"].present()) record_["axes"].Fail("it goes with \"from\"");
    if (axes_.empty()) return;
    double count = 1;
    for (const auto& values : values_) count *= static_cast<double>(values.size());
    if (count > most_rows_ * (record_["exclude"].present() ? kExcludeAllowance : 1)) {
      RefuseSize(count);
      return;
    }
    if (!Spend(static_cast<size_t>(count))) return;
    rows_.resize(static_cast<size_t>(count));
    size_t period = rows_.size();
    for (const auto& values : values_) {
      if (period == 0) return;
      period /= values.size();
      for (size_t i = 0; i < rows_.size(); ++i) {
        rows_[i].settings.push_back(values[i / period % values.size()]);
      }
    }
  }

  void Derive(const Matrix& from) {
    if (!axes_.empty()) {
      field_.Fail(absl::StrCat("\"from\" cannot be beside an axis such as ", Quote(axes_[0])));
      return;
    }
    if (!Spend(from.rows.size())) return;
    std::set<std::string> keys;
    for (const Row& row : from.rows) {
      for (const auto& setting : row.settings) {
        keys.insert(setting->key);
        if (setting->label && axes_.size() < kMostKeys && !IsAxis(setting->key)) {
          axes_.push_back(setting->key);
        }
      }
    }
    if (keys.empty()) record_["from"].Fail("that job has no matrix");
    if (record_["axes"].present()) {
      Project(from, {keys.begin(), keys.end()});
    } else {
      rows_ = from.rows;
    }
    if (!Spend(from.excluded.size())) return;
    for (const Row& row : from.excluded) {
      const SettingPtr& setting = row.settings.front();
      if (!record_["axes"].present() || IsAxis(setting->key)) excluded_.insert(setting);
    }
  }

  // Keeps only the keys under `axes`, and one row for each combination of them.
  void Project(const Matrix& from, const std::vector<std::string>& keys) {
    axes_.clear();
    const std::vector<Field> wanted = record_["axes"].Items();
    if (wanted.empty()) record_["axes"].Fail("name at least one");
    for (const Field& item : wanted) {
      const std::optional<std::string> axis = item.OneOf(keys);
      if (axis && axes_.size() < kMostKeys && !IsAxis(*axis)) axes_.push_back(*axis);
    }
    std::set<std::string> seen;
    std::map<const Setting*, SettingPtr> promoted;
    for (const Row& source : from.rows) {
      Row row;
      for (const std::string& axis : axes_) {
        const Setting* setting = source.Find(axis);
        if (setting == nullptr) continue;
        SettingPtr& as_axis = promoted[setting];
        if (as_axis == nullptr)
          as_axis = MakeSetting(axis, setting->value, /*is_axis=*/true, setting->label.has_value());
        row.settings.push_back(as_axis);
      }
      if (seen.insert(row.Identity(axes_)).second) rows_.push_back(std::move(row));
    }
  }

  void IndexRows() {
    by_label_.clear();
    for (size_t i = 0; i < rows_.size(); ++i) {
      for (const auto& setting : rows_[i].settings) {
        if (setting->label) by_label_[{setting->key, *setting->label}].push_back(i);
      }
    }
    every_row_.resize(rows_.size());
    std::iota(every_row_.begin(), every_row_.end(), 0);
  }

  // The indexed rows that agree with `entry` on each axis that it sets.
  std::vector<size_t> Matching(const std::vector<Field::Entry>& entry) {
    const std::vector<size_t>* candidates = &every_row_;
    for (const Field::Entry& member : entry) {
      const std::optional<std::string> label = LabelOf(member.field.value());
      if (!IsAxis(member.key) || !label) continue;
      const std::vector<size_t>& rows = by_label_[{member.key, *label}];
      if (rows.size() < candidates->size()) candidates = &rows;
    }
    size_t size = 0;
    for (const Field::Entry& member : entry)
      size += IsAxis(member.key) ? member.field.value().size() : 0;
    if (!Spend(candidates->size() * (1 + size / 16))) return {};
    std::vector<size_t> matching = *candidates;
    std::erase_if(matching, [&](size_t index) {
      return std::ranges::any_of(entry, [&](const Field::Entry& member) {
        const Setting* setting = rows_[index].Find(member.key);
        return IsAxis(member.key) &&
               (setting == nullptr || !Selects(member.field.value(), *setting));
      });
    });
    return matching;
  }

  std::vector<std::vector<Field::Entry>> EntriesOf(absl::string_view key) {
    std::vector<std::vector<Field::Entry>> entries;
    for (const Field& item : record_[key].Items()) {
      std::vector<Field::Entry> entry = item.Entries();
      if (item.value().is_map() && (entry.empty() || entry.size() > kMostKeys)) {
        item.Fail(absl::StrCat("an entry has 1 to ", kMostKeys, " keys"));
      } else if (!entry.empty() && std::ranges::all_of(entry, &Field::Entry::CheckName)) {
        entries.push_back(std::move(entry));
      }
    }
    if (!entries.empty()) IndexRows();
    return entries;
  }

  void Exclude() {
    std::vector<bool> excluded(rows_.size());
    for (const std::vector<Field::Entry>& entry : EntriesOf("exclude")) {
      for (const Field::Entry& member : entry) {
        if (IsAxis(member.key)) continue;
        field_.diagnostics().Add(
            member.at, absl::StrCat("matrix.exclude: ", Quote(member.key), " is not an axis",
                                    DidYouMean(member.key, axes_)));
      }
      for (const size_t index : Matching(entry)) excluded[index] = true;
    }
    std::vector<Row> kept;
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (excluded[i]) {
        excluded_.insert(rows_[i].settings.begin(), rows_[i].settings.end());
      } else {
        kept.push_back(std::move(rows_[i]));
      }
    }
    rows_ = std::move(kept);
  }

  void Include() {
    std::vector<Row> added;
    for (const std::vector<Field::Entry>& entry : EntriesOf("include")) {
      const std::vector<size_t> matching = Matching(entry);
      if (matching.empty()) added.push_back(NewRow(entry));
      for (const Field::Entry& member : entry) {
        if (IsAxis(member.key) || !Spend(matching.size())) continue;
        const SettingPtr extra = MakeSetting(member.key, member.field.value(), /*is_axis=*/false);
        for (const size_t index : matching) Set(rows_[index], extra);
      }
    }
    std::map<std::string, int> uses;
    for (const Row& row : added) ++uses[row.Suffix()];
    for (Row& row : added) {
      if (const std::string suffix = row.Suffix(); suffix.empty() || uses[suffix] > 1) {
        for (SettingPtr& setting : row.settings) {
          setting = MakeSetting(setting->key, setting->value, /*is_axis=*/true);
        }
      }
      rows_.push_back(std::move(row));
    }
  }

  void Set(Row& row, const SettingPtr& setting) {
    const auto old = std::ranges::find(row.settings, setting->key, &Setting::key);
    if (old != row.settings.end()) {
      *old = setting;
    } else if (row.settings.size() < 2 * kMostKeys) {
      row.settings.push_back(setting);
    } else {
      field_.Fail(absl::StrCat("a cell has more than ", 2 * kMostKeys, " keys"));
    }
  }

  // The cell that an `include` entry adds. It is named after the matrix's axes that the entry sets,
  // as in "build[python=3.14]". If the entry sets none, its `name` key names the cell.
  Row NewRow(const std::vector<Field::Entry>& entry) {
    Row row;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const auto member = std::ranges::find(entry, axes_[axis], &Field::Entry::key);
      if (member != entry.end()) row.settings.push_back(AxisValue(axis, member->field.value()));
    }
    const bool has_axes = !row.settings.empty();
    for (const Field::Entry& member : entry) {
      if (IsAxis(member.key)) continue;
      row.settings.push_back(
          MakeSetting(member.key, member.field.value(), !has_axes && member.key == "name"));
    }
    return row;
  }

  // Returns the Setting that gives `axis` this value. If the axis's values are maps and `value` is
  // the `name` of one, returns that map's Setting.
  SettingPtr AxisValue(size_t axis, const Value& value) {
    if (axis < values_.size() && value.is_text() && values_[axis][0]->value.is_map()) {
      const auto [names, is_new] = maps_by_name_.try_emplace(axis);
      for (size_t i = 0; is_new && i < values_[axis].size(); ++i) {
        names->second.try_emplace(values_[axis][i]->label.value_or(""), values_[axis][i]);
      }
      const auto named = names->second.find(value.text());
      if (named != names->second.end()) return named->second;
    }
    return MakeSetting(axes_[axis], value, /*is_axis=*/true);
  }

  const Field& field_;
  const Record record_;
  const bool is_data_;
  const int most_rows_;
  std::vector<std::string> axes_;
  // The values of each of `axes_`. Empty with `from`.
  std::vector<std::vector<SettingPtr>> values_;
  // By axis, its values by label. AxisValue fills it in for each axis that it is asked about.
  std::map<size_t, std::map<std::string, SettingPtr>> maps_by_name_;
  std::vector<Row> rows_;
  std::set<SettingPtr> excluded_;
  std::map<std::pair<std::string, std::string>, std::vector<size_t>> by_label_;
  std::vector<size_t> every_row_;
};

bool CheckNames(const std::vector<Row>& rows, const Field& field) {
  std::set<std::string> seen;
  for (const Row& row : rows) {
    const std::string suffix = row.Suffix();
    if (!seen.insert(suffix).second) {
      field.Fail(suffix.empty() ? "two cells have nothing to be named by; give each a \"name\""
                                : absl::StrCat("two cells are both ", suffix));
      return false;
    }
  }
  return true;
}

}  // namespace

Matrix ExpandMatrix(const Field& field, const Matrix* from, bool is_data, int most_rows) {
  if (!field.present()) return {};
  if (!field.value().is_map()) {
    field.Expected(field.value().is_list() ? "a map of axes, or of \"include\" and a list of cells"
                                           : "a map of axes");
    return Matrix::Unknown();
  }
  const WorkLabel label = LabelAt(field.value().at());
  const Record record(field, kMatrixKeys);
  const auto is_unknown = [](const Field& item) { return item.value().is_unknown(); };
  if ((record["from"].present() && (from == nullptr || !from->known)) ||
      std::ranges::any_of(record["include"].Items(), is_unknown) ||
      std::ranges::any_of(record["axes"].Items(), is_unknown)) {
    return Matrix::Unknown();
  }
  MatrixExpander expander(field, is_data, most_rows);
  Matrix matrix{.rows = expander.Expand(from),
                .exact = !HoldsUnknown(field.value()) && (from == nullptr || from->exact),
                .excluded = expander.Excluded()};
  if (matrix.rows.empty() || (matrix.exact && !CheckNames(matrix.rows, field))) {
    return Matrix::Unknown();
  }
  return matrix;
}

}  // namespace buildml::pipeline
