#include "proto/trace_writer.h"

#include <fcntl.h>
#include <zstd.h>

#include <memory>

#include "base/input_error.h"
#include "proto/trace_file.h"

namespace vramcast {
namespace {

std::string compress(const std::string& data) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                     ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string compressed(ZSTD_compressBound(data.size()), '\0');
  const size_t size =
      ZSTD_compress2(context.get(), compressed.data(), compressed.size(), data.data(), data.size());
  if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
  compressed.resize(size);
  return compressed;
}

}  // namespace

TraceWriter::TraceWriter(const std::filesystem::path& path)
    : file_(path, O_RDWR | O_CREAT), length_(kHeaderBytes) {
  if (file_.size() == 0) {
    file_.write(encode_header({}));
    return;
  }
  read_header(file_, path);
  while (const auto chunk = read_chunk(file_)) length_ += sizeof(std::uint32_t) + chunk->size();
  file_.truncate(length_);
  file_.seek(length_);
}

void TraceWriter::append(const pb::Trace& chunk) { append_serialized(chunk.SerializeAsString()); }

void TraceWriter::append_serialized(const std::string& data) {
  if (data.size() > kLargestChunk) {
    throw InputError("a chunk of {} bytes is past the format's limit", data.size());
  }
  const std::string encoded = encode_chunk(compress(data));
  file_.write(encoded);
  length_ += encoded.size();
}

void TraceWriter::seal() {
  file_.seek(0);
  file_.write(encode_header({.sealed_bytes = length_}));
  file_.sync();
}

}  // namespace vramcast
