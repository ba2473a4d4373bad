#include "runtime/text/table.h"

namespace tp {
namespace {

NpyHeader read_table_header(File& file, int64_t width) {
  const NpyHeader header = parse_npy_header(file.read(0, kLongestNpyHeader));
  if (header.dtype == DType::kInt32 || header.shape.size() != 2 || header.shape[1] != width ||
      header.size + byte_count(header.dtype, header.shape) != file.size()) {
    throw Malformed{"it is not a whole table of floats, ", width, " wide"};
  }
  return header;
}

}  // namespace

TextTable::TextTable(const Bundle& bundle)
    : bundle_(bundle),
      file_(bundle.path(bundle.manifest.table_file)),
      header_(read_table_header(file_, bundle.manifest.width())) {}

Floats TextTable::look_up(const Ints& tokens) const {
  const std::lock_guard lock(mutex_);
  const int64_t width = header_.shape[1], row_bytes = byte_count(header_.dtype, {width});
  return bundle_.reading(bundle_.manifest.table_file, [&] {
    Array rows{header_.dtype, {static_cast<int64_t>(tokens.size()), width}, {}};
    for (const int32_t token : tokens) {
      if (token >= header_.shape[0]) throw Malformed{"it has no row for the token ", token};
      rows.bytes += token < 0 ? std::string(row_bytes, 0)
                              : file_.read(header_.size + token * row_bytes, row_bytes);
    }
    return rows.floats();
  });
}

}  // namespace tp
