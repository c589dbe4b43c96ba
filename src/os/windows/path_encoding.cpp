// GCC before 12.3 makes a path from a string with the C locale's conversion, as if it were Latin-1, although it writes
// paths as UTF-8 (its bug 95048). The linker puts this function in that conversion's place: see Windows.cmake.
#include <codecvt>
#include <locale>

extern "C" std::codecvt_base::result snug_path_from_utf8(const void* /*facet*/, std::mbstate_t& state, const char* from,
                                                         const char* from_end, const char*& from_next, wchar_t* to,
                                                         wchar_t* to_end,
                                                         wchar_t*& to_next) asm("__wrap_" SNUG_WIDENING_SYMBOL);

std::codecvt_base::result snug_path_from_utf8(const void* /*facet*/, std::mbstate_t& state, const char* from,
                                              const char* from_end, const char*& from_next, wchar_t* to,
                                              wchar_t* to_end, wchar_t*& to_next) {
  return std::codecvt_utf8_utf16<wchar_t>().in(state, from, from_end, from_next, to, to_end, to_next);
}
