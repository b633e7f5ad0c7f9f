#include "tracer/probe/python_substitute.h"

#include <torch/csrc/autograd/python_variable.h>

namespace vramcast::probe {
namespace {

pybind11::object to_python(const c10::IValue& value) {
  namespace py = pybind11;
  if (value.isTensor()) return py::cast(value.toTensor());
  if (value.isInt()) return py::int_(value.toInt());
  if (value.isDouble()) return py::float_(value.toDouble());
  if (value.isBool()) return py::bool_(value.toBool());
  if (!value.isList()) return py::none();
  py::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(to_python(item));
  return std::move(items);
}

c10::IValue from_python(pybind11::handle object) {
  if (object.is_none()) return {};
  if (THPVariable_Check(object.ptr())) return THPVariable_Unpack(object.ptr());
  c10::impl::GenericList items(c10::AnyType::get());
  for (const pybind11::handle item : object) items.push_back(from_python(item));
  return items;
}

}  // namespace

Substitute substitute_in_python(pybind11::handle function) {
  function.inc_ref();
  return [function](const OperatorInfo& op, torch::jit::Stack& stack) {
    const pybind11::gil_scoped_acquire gil;
    pybind11::list arguments;
    for (const c10::IValue& value : stack) arguments.append(to_python(value));
    stack.clear();
    for (const pybind11::handle result : function(op.name, op.overload, arguments)) {
      stack.push_back(from_python(result));
    }
    stack.resize(op.handle->schema().returns().size());
  };
}

}  // namespace vramcast::probe
