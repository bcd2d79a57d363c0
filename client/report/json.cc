#include "client/report/json.h"

#include <google/protobuf/descriptor.h>

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "common/api/terms.h"
#include "common/api/times.h"

namespace buildml::client {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Value = nlohmann::ordered_json;

Value FromMessage(const Message& message);

// Element `index` of a repeated field, or a singular field's value.
Value FromElement(const Message& message, const FieldDescriptor* field, int index) {
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto singular, auto repeated) {
    return field->is_repeated() ? (reflection.*repeated)(message, field, index)
                                : (reflection.*singular)(message, field);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return get(&Reflection::GetUInt32, &Reflection::GetRepeatedUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return get(&Reflection::GetFloat, &Reflection::GetRepeatedFloat);
    case FieldDescriptor::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool);
    case FieldDescriptor::CPPTYPE_ENUM: {
      const std::string word = EnumWord(
          *field->enum_type(), get(&Reflection::GetEnumValue, &Reflection::GetRepeatedEnumValue));
      return word.empty() ? Value() : Value(word);
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = get(&Reflection::GetString, &Reflection::GetRepeatedString);
      return field->type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(text) : text;
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
  if (field->is_repeated())
    return FromMessage(reflection.GetRepeatedMessage(message, field, index));
  return reflection.HasField(message, field) ? FromMessage(reflection.GetMessage(message, field))
                                             : Value();
}

Value FromField(const Message& message, const FieldDescriptor* field) {
  if (!field->is_repeated()) return FromElement(message, field, 0);
  Value elements = Value::array();
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    elements.push_back(FromElement(message, field, i));
  }
  if (!field->is_map()) return elements;
  std::map<std::string, Value> sorted;  // A map's entries come in no fixed order.
  for (const Value& entry : elements) {
    const Value& key = entry["key"];
    sorted[key.is_string() ? key.get<std::string>() : key.dump()] = entry["value"];
  }
  return sorted;
}

Value FromMessage(const Message& message) {
  if (const auto* time = dynamic_cast<const google::protobuf::Timestamp*>(&message)) {
    return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", FromProto(*time), absl::UTCTimeZone());
  }
  if (const auto* duration = dynamic_cast<const google::protobuf::Duration*>(&message)) {
    return absl::ToDoubleSeconds(FromProto(*duration));
  }
  Value object = Value::object();
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    object[std::string(type.field(i)->name())] = FromField(message, type.field(i));
  }
  return object;
}

std::string Dump(const Value& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Value::error_handler_t::replace) + "\n";
}

}  // namespace

Json::Json() : value_(std::make_shared<Value>(Value::object())) {}
Json::Json(const Message& message) : value_(std::make_shared<Value>(FromMessage(message))) {}
Json::Json(const std::string& text) : value_(std::make_shared<Value>(text)) {}
Json::Json(bool value) : value_(std::make_shared<Value>(value)) {}
Json::Json(int64_t number) : value_(std::make_shared<Value>(number)) {}

Json::Json(const std::vector<Json>& items) {
  auto array = std::make_shared<Value>(Value::array());
  for (const Json& item : items) array->push_back(*item.value_);
  value_ = std::move(array);
}

Json Json::Wrap(Value value) {
  Json json;
  json.value_ = std::make_shared<Value>(std::move(value));
  return json;
}

Json Json::Parse(const std::string& text) {
  return Wrap(Value::parse(text, nullptr, /*allow_exceptions=*/false));
}

Json Json::With(const std::string& name, const Json& value) const {
  Value object = *value_;
  object[name] = *value.value_;
  return Wrap(std::move(object));
}

std::string Json::Text(const std::string& name) const {
  const auto member = value_->find(name);
  return member != value_->end() && member->is_string() ? member->get<std::string>() : "";
}

std::string Json::Document() const { return Dump(*value_, 2); }
std::string Json::Line() const { return Dump(*value_, -1); }

}  // namespace buildml::client
