#include "runtime/kinds/pictures/decoders/jpeg_scan.hpp"

// jpegint.h is libjpeg's private header, which declares its replaceable modules. Most distributions install
// it.
#if __has_include(<jpegint.h>)

#include <endian.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// libjpeg's headers must come after <cstdio>, and in this order.
// clang-format off
#include <jpeglib.h>
#include <jpegint.h>
// clang-format on

namespace gputrain {
namespace {

constexpr int block_size = DCTSIZE2;

// `zigzag` maps a coefficient's position in the coded stream to its position in the 8x8 block. As in libjpeg,
// positions past the end of the block map to its last coefficient.
constexpr auto zigzag = [] {
  std::array<std::uint8_t, std::size_t{3} * block_size> order{};
  order.fill(block_size - 1);
  for (int diagonal = 0, next = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(0, diagonal - 7); i <= std::min(diagonal, 7); ++i)
      order[next++] = diagonal % 2 == 1 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i;
  }
  return order;
}();

class BitReader {
 public:
  explicit BitReader(const char* bytes) : next_(bytes) {}

  // Returns a window on the stream: at least 56 of the next bits, starting at the most significant bit.
  std::uint64_t peek() {
    std::uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    bits_ |= be64toh(word) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
    return bits_;
  }

  void skip(unsigned count) {
    bits_ <<= count;
    count_ -= count;
  }

  bool is_past(const char* end) const { return 8 * (next_ - end) > count_; }

 private:
  const char* next_;
  std::uint64_t bits_ = 0;
  unsigned count_ = 0;  // The number of unread bits in `bits_`.
};

// A Symbol describes a Huffman code and the coefficient value that follows it in the stream.
struct alignas(4) Symbol {
  std::uint8_t bits = 0;  // The length of the code and the value together.
  std::uint8_t value_bits = 0;
  // The coefficients covered: the run of zeros plus one, or block_size at a block's end.
  std::uint8_t advance = 0;

  // Extracts the value from a window that starts with this symbol. In JPEG, a leading 0 bit means a negative
  // value.
  JCOEF value(std::uint64_t window) const {
    const int mask = (1 << value_bits) - 1;
    const int raw = static_cast<int>(window >> (64 - bits)) & mask;
    return static_cast<JCOEF>(raw - (mask & -static_cast<int>(2 * raw <= mask)));
  }
};

// A SymbolRun totals all the symbols whose codes fit in one table lookup, so that they can be skipped at
// once.
struct alignas(4) SymbolRun {
  std::uint8_t bits = 0, advance = 0;
  // A full block has no end-of-block symbol, so a run applies only if its symbols before the last do not fill
  // the block. The default marks an unusable table entry.
  std::uint8_t advance_before_last = block_size;
};

// A SymbolPair holds the one or two symbols that fit, with their values, in one table lookup.
struct alignas(8) SymbolPair {
  std::uint8_t bits = 0, advance = 0;
  // A pair applies only if its first symbol does not fill the block. The default marks an unusable table
  // entry.
  std::uint8_t first_advance = block_size;
  JCOEF first = 0, second = 0;

  // Makes a pair from a single symbol. The pair's first value is a 0, which is either written where the run
  // of zeros starts or overwritten by the second value.
  static SymbolPair from_symbol(Symbol symbol, std::uint64_t window) {
    return {symbol.bits, symbol.advance, 1, 0, symbol.value(window)};
  }
};

// Decodes symbols by looking up the first `lookup_bits` bits of a window. Longer codes are found by binary
// search.
class HuffmanTable {
 public:
  // libjpeg must already have validated `table`.
  HuffmanTable(const JHUFF_TBL& table, bool is_dc) {
    std::uint64_t first_window = 0;
    for (int length = 1, index = 0; length <= 16; ++length) {
      for (int i = 0; i < table.bits[length]; ++i, first_window += std::uint64_t{1} << (64 - length)) {
        const int zeros = table.huffval[index] / 16;
        const auto value_bits = static_cast<std::uint8_t>(table.huffval[index++] % 16);
        const bool ends_block = !is_dc && value_bits == 0 && zeros != 15;
        const Symbol symbol{static_cast<std::uint8_t>(length + value_bits), value_bits,
                            static_cast<std::uint8_t>(ends_block ? block_size : zeros + 1)};
        if (length > lookup_bits)
          long_codes_.emplace_back(first_window, symbol);
        else
          std::fill_n(&symbols_[lookup_index(first_window)], 1 << (lookup_bits - length), symbol);
      }
    }
    long_codes_.emplace_back(first_window, Symbol{});
    for (std::uint64_t start = 0; start < runs_.size() && !is_dc; ++start) {
      runs_[start] = find_run(start << (64 - lookup_bits));
      pairs_[start] = find_pair(start << (64 - lookup_bits));
    }
  }

  Symbol symbol(std::uint64_t window) const {
    const Symbol found = symbols_[lookup_index(window)];
    if (found.bits == 0) [[unlikely]]
      return long_symbol(window);
    return found;
  }

  const SymbolRun& run(std::uint64_t window) const { return runs_[lookup_index(window)]; }
  const SymbolPair& pair(std::uint64_t window) const { return pairs_[lookup_index(window)]; }

 private:
  static constexpr int lookup_bits = 11;
  static std::size_t lookup_index(std::uint64_t window) { return window >> (64 - lookup_bits); }

  Symbol long_symbol(std::uint64_t window) const {
    const auto after = std::ranges::upper_bound(long_codes_, window, {}, &LongCode::first);
    if (after == long_codes_.end()) throw IrregularScan();
    return std::prev(after)->second;
  }

  SymbolRun find_run(std::uint64_t window) const {
    SymbolRun run;
    while (run.advance < block_size) {
      const Symbol next = symbols_[lookup_index(window << run.bits)];
      if (next.bits == 0 || run.bits + next.bits - next.value_bits > lookup_bits) break;
      run = {static_cast<std::uint8_t>(run.bits + next.bits),
             static_cast<std::uint8_t>(run.advance + next.advance), run.advance};
    }
    return run;
  }

  SymbolPair find_pair(std::uint64_t window) const {
    const Symbol first = symbols_[lookup_index(window)];
    if (first.bits == 0 || first.bits > lookup_bits) return {};
    const Symbol second = symbols_[lookup_index(window << first.bits)];
    if (first.advance == block_size || second.bits == 0 || first.bits + second.bits > lookup_bits)
      return SymbolPair::from_symbol(first, window);
    return {static_cast<std::uint8_t>(first.bits + second.bits),
            static_cast<std::uint8_t>(first.advance + second.advance), first.advance, first.value(window),
            second.value(window << first.bits)};
  }

  // The smallest window that starts with a code, and that code's symbol.
  using LongCode = std::pair<std::uint64_t, Symbol>;

  std::array<Symbol, 1 << lookup_bits> symbols_{};
  std::array<SymbolRun, 1 << lookup_bits> runs_{};
  std::array<SymbolPair, 1 << lookup_bits> pairs_{};
  std::vector<LongCode> long_codes_;
};

// Returns the lookup tables for a stored Huffman table, from a per-thread cache. Most files use the same few
// tables, and building them takes a tenth as long as decoding an image.
std::shared_ptr<const HuffmanTable> cached_table(const JHUFF_TBL& stored, bool is_dc) {
  thread_local std::map<std::string, std::shared_ptr<const HuffmanTable>> cache;
  if (cache.size() > 16) cache.clear();
  std::string key(is_dc ? "DC" : "AC");
  key.append(std::begin(stored.bits), std::end(stored.bits))
      .append(std::begin(stored.huffval), std::end(stored.huffval));
  auto& table = cache[key];
  if (!table) table = std::make_shared<HuffmanTable>(stored, is_dc);
  return table;
}

// Decodes a block's 63 AC coefficients, up to two symbols per lookup.
void read_ac(BitReader& reader, const HuffmanTable& table, JCOEF* block) {
  for (unsigned next = 1; next < block_size;) {
    const std::uint64_t window = reader.peek();
    SymbolPair pair = table.pair(window);
    if (next + pair.first_advance >= block_size) [[unlikely]]
      pair = SymbolPair::from_symbol(table.symbol(window), window);
    reader.skip(pair.bits);
    const std::size_t first = zigzag[next + pair.first_advance - 1];
    next += pair.advance;
    const std::size_t second = zigzag[next - 1];
    block[first] = pair.first;
    block[second] = pair.second;
  }
}

// Moves past a block's AC coefficients without decoding their values.
void skip_ac(BitReader& reader, const HuffmanTable& table) {
  for (int next = 1; next < block_size;) {
    const std::uint64_t window = reader.peek();
    SymbolRun run = table.run(window);
    if (next + run.advance_before_last >= block_size) [[unlikely]] {
      const Symbol symbol = table.symbol(window);
      run = {symbol.bits, symbol.advance};
    }
    reader.skip(run.bits);
    next += run.advance;
  }
}

// The scan is padded by enough bytes for a whole MCU, because reading past the end is checked only after each
// MCU.
constexpr std::size_t scan_padding = D_MAX_BLOCKS_IN_MCU * block_size * 4 + 16;

// Returns the coded bytes up to the next marker, padded, and without the 0 that JPEG stuffs after each 0xff.
// Returns nothing if no marker follows, or if fill bytes precede it.
std::optional<std::string> unstuff(std::string_view rest) {
  std::string bytes;
  bytes.reserve(rest.size() + scan_padding);
  for (std::size_t at = rest.find('\xff'); at < rest.size() - 1 && !rest.empty(); at = rest.find('\xff')) {
    if (rest[at + 1] == '\xff') break;
    if (rest[at + 1] != 0) return std::move(bytes.append(rest.substr(0, at)).append(scan_padding, '\0'));
    bytes.append(rest.substr(0, at + 1));
    rest.remove_prefix(at + 2);
  }
  return std::nullopt;
}

// Decodes a baseline scan one MCU (minimum coded unit) at a time. An MCU is the blocks of all colour
// components that cover the same pixels.
class JpegScan {
 public:
  JpegScan(const jpeg_decompress_struct& jpeg, std::string bytes, int left, int right)
      : bytes_(std::move(bytes)), reader_(bytes_.data()), columns_(static_cast<int>(jpeg.MCUs_per_row)) {
    const int mcu_width = DCTSIZE * (jpeg.comps_in_scan == 1 ? 1 : jpeg.max_h_samp_factor);
    first_column_ = left / mcu_width;
    last_column_ = (right - 1) / mcu_width;

    for (int block = 0; block < jpeg.blocks_in_MCU; ++block) {
      const jpeg_component_info& component = *jpeg.cur_comp_info[jpeg.MCU_membership[block]];
      blocks_.push_back({cached_table(*jpeg.dc_huff_tbl_ptrs[component.dc_tbl_no], true),
                         cached_table(*jpeg.ac_huff_tbl_ptrs[component.ac_tbl_no], false),
                         &previous_dc_[jpeg.MCU_membership[block]]});
    }
  }

  // Decodes the next MCU into `to`, whose blocks libjpeg has zeroed. `to` is null in rows that libjpeg skips.
  void read_mcu(JBLOCKROW* to) {
    if (column_ < first_column_ || column_ > last_column_) to = nullptr;
    if (++column_ == columns_) column_ = 0;
    BitReader reader = reader_;  // A local copy can stay in registers.
    for (const Block& block : blocks_) {
      const std::uint64_t window = reader.peek();
      const Symbol dc_difference = block.dc->symbol(window);
      reader.skip(dc_difference.bits);
      *block.previous_dc = static_cast<JCOEF>(*block.previous_dc + dc_difference.value(window));
      if (to == nullptr) {
        skip_ac(reader, *block.ac);
        continue;
      }
      JCOEF* coefficients = **to++;
      coefficients[0] = *block.previous_dc;
      read_ac(reader, *block.ac, coefficients);
    }
    if (reader.is_past(bytes_.data() + bytes_.size() - scan_padding)) throw IrregularScan();
    reader_ = reader;
  }

 private:
  struct Block {
    std::shared_ptr<const HuffmanTable> dc, ac;
    JCOEF* previous_dc;  // The component's previous DC value; the stream holds only differences.
  };

  std::string bytes_;
  BitReader reader_;

  std::vector<Block> blocks_;
  std::array<JCOEF, MAX_COMPS_IN_SCAN> previous_dc_{};
  int columns_, column_ = 0, first_column_, last_column_;  // These count columns of MCUs.
};

}  // namespace

std::shared_ptr<void> install_scan(jpeg_decompress_struct& jpeg, int left, int right) {
  if (jpeg_has_multiple_scans(&jpeg) == TRUE || jpeg.arith_code == TRUE || jpeg.restart_interval > 0 ||
      jpeg.Se != block_size - 1)
    return nullptr;
  auto bytes = unstuff({reinterpret_cast<const char*>(jpeg.src->next_input_byte), jpeg.src->bytes_in_buffer});
  if (!bytes) return nullptr;
  auto scan = std::make_shared<JpegScan>(jpeg, std::move(*bytes), left, right);
  jpeg.client_data = scan.get();
  jpeg.entropy->decode_mcu = [](j_decompress_ptr from, JBLOCKROW* to) -> boolean {
    static_cast<JpegScan*>(from->client_data)->read_mcu(to);
    return TRUE;
  };
  return scan;
}

}  // namespace gputrain

#else

std::shared_ptr<void> gputrain::install_scan(jpeg_decompress_struct& /*jpeg*/, int /*left*/, int /*right*/) {
  return nullptr;
}

#endif
