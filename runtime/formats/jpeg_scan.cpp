#include "runtime/formats/jpeg_scan.hpp"

// Most distributions install this header, which declares libjpeg's replaceable modules.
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

// After <cstdio>, and in this order.
// clang-format off
#include <jpeglib.h>
#include <jpegint.h>
// clang-format on

namespace gputrain {
namespace {

constexpr int block_size = DCTSIZE2;

// Where each coefficient goes. As in libjpeg, a run past the end lands on the last.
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

  // At least 56 bits, from the top down.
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
  unsigned count_ = 0;
};

// A code and the value that follows it.
struct alignas(4) Symbol {
  std::uint8_t bits = 0;  // of both
  std::uint8_t value_bits = 0;
  std::uint8_t advance = 0;  // in the block

  // Values with a leading 0 are the negative ones.
  JCOEF value(std::uint64_t window) const {
    const int mask = (1 << value_bits) - 1;
    const int raw = static_cast<int>(window >> (64 - bits)) & mask;
    return static_cast<JCOEF>(raw - (mask & -static_cast<int>(2 * raw <= mask)));
  }
};

// All the symbols whose codes fit in one look.
struct alignas(4) Leap {
  std::uint8_t bits = 0, advance = 0;
  std::uint8_t advance_before_last = block_size;  // a block may end early in it, when it is full
};

// The one or two symbols that fit in one look with their values.
struct alignas(8) Pair {
  std::uint8_t bits = 0, advance = 0;
  std::uint8_t first_advance = block_size;  // as in a Leap
  JCOEF first = 0, second = 0;

  // Its zero goes where a zero is due, or is overwritten.
  static Pair of_one(Symbol symbol, std::uint64_t window) {
    return {symbol.bits, symbol.advance, 1, 0, symbol.value(window)};
  }
};

class HuffmanTable {
 public:
  // libjpeg has checked the table.
  HuffmanTable(const JHUFF_TBL& table, bool is_dc) {
    std::uint64_t first_window = 0;
    for (int length = 1, index = 0; length <= 16; ++length) {
      for (int i = 0; i < table.bits[length]; ++i, first_window += std::uint64_t{1} << (64 - length)) {
        const int zeros = table.huffval[index] / 16;
        const auto value_bits = static_cast<std::uint8_t>(table.huffval[index++] % 16);
        const bool ends_block = !is_dc && value_bits == 0 && zeros != 15;
        const Symbol symbol{static_cast<std::uint8_t>(length + value_bits), value_bits,
                            static_cast<std::uint8_t>(ends_block ? block_size : zeros + 1)};
        if (length > look_bits)
          long_codes_.emplace_back(first_window, symbol);
        else
          std::fill_n(&symbols_[look(first_window)], 1 << (look_bits - length), symbol);
      }
    }
    long_codes_.emplace_back(first_window, Symbol{});
    for (std::uint64_t start = 0; start < leaps_.size() && !is_dc; ++start) {
      leaps_[start] = find_leap(start << (64 - look_bits));
      pairs_[start] = find_pair(start << (64 - look_bits));
    }
  }

  Symbol symbol(std::uint64_t window) const {
    const Symbol found = symbols_[look(window)];
    if (found.bits == 0) [[unlikely]]
      return long_symbol(window);
    return found;
  }

  const Leap& leap(std::uint64_t window) const { return leaps_[look(window)]; }
  const Pair& pair(std::uint64_t window) const { return pairs_[look(window)]; }

 private:
  static constexpr int look_bits = 11;
  static std::size_t look(std::uint64_t window) { return window >> (64 - look_bits); }

  Symbol long_symbol(std::uint64_t window) const {
    const auto after = std::ranges::upper_bound(long_codes_, window, {}, &LongCode::first);
    if (after == long_codes_.end()) throw IrregularScan();
    return std::prev(after)->second;
  }

  Leap find_leap(std::uint64_t window) const {
    Leap leap;
    while (leap.advance < block_size) {
      const Symbol next = symbols_[look(window << leap.bits)];
      if (next.bits == 0 || leap.bits + next.bits - next.value_bits > look_bits) break;
      leap = {static_cast<std::uint8_t>(leap.bits + next.bits),
              static_cast<std::uint8_t>(leap.advance + next.advance), leap.advance};
    }
    return leap;
  }

  Pair find_pair(std::uint64_t window) const {
    const Symbol first = symbols_[look(window)];
    if (first.bits == 0 || first.bits > look_bits) return {};
    const Symbol second = symbols_[look(window << first.bits)];
    if (first.advance == block_size || second.bits == 0 || first.bits + second.bits > look_bits)
      return Pair::of_one(first, window);
    return {static_cast<std::uint8_t>(first.bits + second.bits),
            static_cast<std::uint8_t>(first.advance + second.advance), first.advance, first.value(window),
            second.value(window << first.bits)};
  }

  using LongCode = std::pair<std::uint64_t, Symbol>;  // by the least window that starts with it

  std::array<Symbol, 1 << look_bits> symbols_{};
  std::array<Leap, 1 << look_bits> leaps_{};
  std::array<Pair, 1 << look_bits> pairs_{};
  std::vector<LongCode> long_codes_;
};

// Most files have the same few tables, which take as long to prepare as a tenth of a picture to decode.
std::shared_ptr<const HuffmanTable> prepared(const JHUFF_TBL& stored, bool is_dc) {
  thread_local std::map<std::string, std::shared_ptr<const HuffmanTable>> recent;
  if (recent.size() > 16) recent.clear();
  std::string key(is_dc ? "DC" : "AC");
  key.append(std::begin(stored.bits), std::end(stored.bits))
      .append(std::begin(stored.huffval), std::end(stored.huffval));
  auto& table = recent[key];
  if (!table) table = std::make_shared<HuffmanTable>(stored, is_dc);
  return table;
}

void read_ac(BitReader& reader, const HuffmanTable& table, JCOEF* block) {
  for (unsigned next = 1; next < block_size;) {
    const std::uint64_t window = reader.peek();
    Pair pair = table.pair(window);
    if (next + pair.first_advance >= block_size) [[unlikely]]
      pair = Pair::of_one(table.symbol(window), window);
    reader.skip(pair.bits);
    const std::size_t first = zigzag[next + pair.first_advance - 1];
    next += pair.advance;
    const std::size_t second = zigzag[next - 1];
    block[first] = pair.first;
    block[second] = pair.second;
  }
}

void skip_ac(BitReader& reader, const HuffmanTable& table) {
  for (int next = 1; next < block_size;) {
    const std::uint64_t window = reader.peek();
    Leap leap = table.leap(window);
    if (next + leap.advance_before_last >= block_size) [[unlikely]] {
      const Symbol symbol = table.symbol(window);
      leap = {symbol.bits, symbol.advance};
    }
    reader.skip(leap.bits);
    next += leap.advance;
  }
}

// Enough for a whole MCU to be read past the end before that is noticed.
constexpr std::size_t scan_padding = D_MAX_BLOCKS_IN_MCU * block_size * 4 + 16;

// The coded bytes up to the next marker, without the 0 that follows each 0xff. Empty if there is no plain
// marker.
std::optional<std::string> unstuffed(std::string_view rest) {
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

// An MCU is the blocks of all components that cover the same pixels.
class BaselineScan : public JpegScan {
 public:
  BaselineScan(const jpeg_decompress_struct& jpeg, std::string bytes, int left, int right)
      : bytes_(std::move(bytes)), reader_(bytes_.data()), columns_(static_cast<int>(jpeg.MCUs_per_row)) {
    const int mcu_width = DCTSIZE * (jpeg.comps_in_scan == 1 ? 1 : jpeg.max_h_samp_factor);
    first_column_ = left / mcu_width;
    last_column_ = (right - 1) / mcu_width;

    for (int block = 0; block < jpeg.blocks_in_MCU; ++block) {
      const jpeg_component_info& component = *jpeg.cur_comp_info[jpeg.MCU_membership[block]];
      blocks_.push_back({prepared(*jpeg.dc_huff_tbl_ptrs[component.dc_tbl_no], true),
                         prepared(*jpeg.ac_huff_tbl_ptrs[component.ac_tbl_no], false),
                         &latest_dc_[jpeg.MCU_membership[block]]});
    }
  }

  // Into zeroed blocks, or none in rows that are skipped.
  void read_mcu(JBLOCKROW* to) {
    if (column_ < first_column_ || column_ > last_column_) to = nullptr;
    if (++column_ == columns_) column_ = 0;
    BitReader reader = reader_;  // a copy stays in registers
    for (const Block& block : blocks_) {
      const std::uint64_t window = reader.peek();
      const Symbol change = block.dc->symbol(window);
      reader.skip(change.bits);
      *block.latest_dc = static_cast<JCOEF>(*block.latest_dc + change.value(window));
      if (to == nullptr) {
        skip_ac(reader, *block.ac);
        continue;
      }
      JCOEF* coefficients = **to++;
      coefficients[0] = *block.latest_dc;
      read_ac(reader, *block.ac, coefficients);
    }
    if (reader.is_past(bytes_.data() + bytes_.size() - scan_padding)) throw IrregularScan();
    reader_ = reader;
  }

 private:
  struct Block {
    std::shared_ptr<const HuffmanTable> dc, ac;
    JCOEF* latest_dc;
  };

  std::string bytes_;
  BitReader reader_;

  std::vector<Block> blocks_;
  std::array<JCOEF, MAX_COMPS_IN_SCAN> latest_dc_{};
  int columns_, column_ = 0, first_column_, last_column_;
};

}  // namespace

std::unique_ptr<JpegScan> JpegScan::take_over(jpeg_decompress_struct& jpeg, int left, int right) {
  if (jpeg_has_multiple_scans(&jpeg) == TRUE || jpeg.arith_code == TRUE || jpeg.restart_interval > 0 ||
      jpeg.Se != block_size - 1)
    return nullptr;
  auto bytes =
      unstuffed({reinterpret_cast<const char*>(jpeg.src->next_input_byte), jpeg.src->bytes_in_buffer});
  if (!bytes) return nullptr;
  auto scan = std::make_unique<BaselineScan>(jpeg, std::move(*bytes), left, right);
  jpeg.client_data = scan.get();
  jpeg.entropy->decode_mcu = [](j_decompress_ptr from, JBLOCKROW* to) -> boolean {
    static_cast<BaselineScan*>(from->client_data)->read_mcu(to);
    return TRUE;
  };
  return scan;
}

}  // namespace gputrain

#else

std::unique_ptr<gputrain::JpegScan> gputrain::JpegScan::take_over(jpeg_decompress_struct& /*jpeg*/,
                                                                  int /*left*/, int /*right*/) {
  return nullptr;
}

#endif
