#include "tracer/probe/python_stack.h"

#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>
#include <frameobject.h>

#include "tracer/probe/activity.h"
#include "tracer/recorder/recorder.h"

namespace vramcast::probe {
namespace {

struct CodeInfo {
  std::uint32_t file = 0;
  std::uint32_t function = 0;
  int origin = -1;  // negative: left out
};

struct FrameKey {
  const PyCodeObject* code;
  std::uint32_t caller;
  int place;
  bool operator==(const FrameKey&) const = default;
};

struct FrameKeyHash {
  size_t operator()(const FrameKey& key) const {
    return reinterpret_cast<size_t>(key.code) ^ (size_t{key.caller} << 40U) ^
           (static_cast<size_t>(key.place) << 20U);
  }
};

// The GIL guards these.
PyObject* file_describer = nullptr;
auto& code_infos = *new ska::flat_hash_map<const PyCodeObject*, CodeInfo>;
auto& frame_ids = *new ska::flat_hash_map<FrameKey, std::uint32_t, FrameKeyHash>;

std::uint32_t bytes_id(PyObject* bytes) {
  if (bytes == nullptr) return 0;
  return vramcast_string(PyBytes_AS_STRING(bytes), static_cast<size_t>(PyBytes_GET_SIZE(bytes)));
}

CodeInfo info_of(PyCodeObject* code) {
  if (const auto found = code_infos.find(code); found != code_infos.end()) return found->second;
  Py_INCREF(code);  // so that no other code takes its address
  // The operator may be running while an exception unwinds the program.
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  CodeInfo info;
  PyObject* file = PyObject_CallOneArg(file_describer, code->co_filename);
  if (file != nullptr && file != Py_None) {
    PyObject* function = PyUnicode_EncodeFSDefault(code->co_name);
    info = {bytes_id(PyTuple_GET_ITEM(file, 0)), bytes_id(function),
            static_cast<int>(PyLong_AsLong(PyTuple_GET_ITEM(file, 1)))};
    Py_XDECREF(function);
  }
  Py_XDECREF(file);
  // The describer is Python, so Ctrl-C can land in it. The program must still get it.
  if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) {
    PyErr_SetInterrupt();
  }
  PyErr_Restore(type, value, traceback);
  return code_infos[code] = info;
}

// Finding a line number means decoding a table, so frames are told apart by instruction.
int place_in(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti;
#endif
}

std::uint32_t frame_id(PyFrameObject* frame, std::uint32_t caller) {
  PyCodeObject* code = PyFrame_GetCode(frame);
  Py_DECREF(code);  // the frame keeps it
  const FrameKey key = {code, caller, place_in(frame)};
  if (const auto found = frame_ids.find(key); found != frame_ids.end()) return found->second;
  const CodeInfo info = info_of(code);
  if (info.origin < 0) return frame_ids[key] = caller;
  const std::uint32_t id =
      vramcast_frame(caller, info.file, info.function, PyFrame_GetLineNumber(frame), info.origin);
  ++activity.lines;
  return frame_ids[key] = id;
}

}  // namespace

void set_file_describer(PyObject* describe) {
  Py_INCREF(describe);
  file_describer = describe;
}

std::uint32_t capture_python_stack() {
  if (file_describer == nullptr || PyGILState_GetThisThreadState() == nullptr) return 0;
  const PyGILState_STATE gil = PyGILState_Ensure();
  c10::SmallVector<PyFrameObject*, 128> frames;
  for (PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get()); frame != nullptr;
       frame = PyFrame_GetBack(frame)) {
    frames.push_back(frame);
  }
  std::uint32_t id = 0;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) id = frame_id(*frame, id);
  for (PyFrameObject* frame : frames) Py_DECREF(frame);
  PyGILState_Release(gil);
  return id;
}

}  // namespace vramcast::probe
