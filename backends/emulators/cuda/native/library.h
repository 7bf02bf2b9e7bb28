// A compiled module, and what its table of symbols says about its functions and variables.
#pragma once
#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "interface.h"

namespace emu {

// A place in a module's code: its offset divided by 4, which is less than the length of a call. 0 is none.
using Site = uint32_t;
constexpr int kSiteBits = 21;

// A __shared__ or __constant__ variable. cuda_builtins.h makes both thread_local, so that the compiler lists
// them with their sizes, and calls __tls_get_addr for their address wherever they are used.
struct Variable {
  enum Kind { kShared, kDynamicShared, kConstant, kConstructorGuard };
  Kind kind;
  std::string name;
  size_t offset, size;
  std::string contents;  // of a constant
};

// The length that translation.py gives an `extern __shared__` array: a prime that no real array has.
constexpr size_t kDynamicLength = 1000003;

class Library {
 public:
  std::vector<Variable> variables;

  // Returns nullptr if it cannot be loaded, and dlerror() then says why.
  static Library* load(const char* path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    std::string image(std::max<long>(file.tellg(), 0), 0);
    file.seekg(0).read(image.data(), image.size());
    void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return handle ? new Library(handle, image.data()) : nullptr;
  }

  ~Library() { dlclose(handle_); }

  const Kernel* kernels() const { return static_cast<const Kernel*>(dlsym(handle_, "emu_kernels")); }
  bool contains(const void* address) const { return offset_of(address) >= start_ && offset_of(address) < end_; }
  // Whether the address is in a __device__ variable that has no initializer, or in a variable of the host.
  bool is_unset(const void* address) const { return offset_of(address) - unset_start_ < unset_size_; }

  // Returns the innermost place in the module's own source, given an address in its code and the frame there.
  Site site(const void* code, void* const* frame) const {
    for (;; code = static_cast<char*>(frame[1]) - 1, frame = static_cast<void* const*>(frame[0])) {
      size_t site = offset_of(code) / 4;
      if (site >= is_helper_.size()) return 0;
      if (!is_helper_[site]) return site;
    }
  }

  // Returns a hash of the sites of all the calls that led to this frame.
  uint64_t call_path(void* const* frame) const {
    uint64_t path = 0;
    for (; contains(frame[1]); frame = static_cast<void* const*>(frame[0])) path = path * 0x9e3779b97f4a7c15 + offset_of(frame[1]);
    return path;
  }

 private:
  Library(void* handle, const char* image) : handle_(handle) {
    link_map* map;
    dlinfo(handle, RTLD_DI_LINKMAP, &map);
    base_ = map->l_addr;
    auto header = reinterpret_cast<const Elf64_Ehdr*>(image);
    auto sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
    const Elf64_Shdr* table = nullptr;
    for (auto section = sections; section < sections + header->e_shnum; ++section) {
      if (section->sh_type == SHT_SYMTAB) table = section;
      if (!(section->sh_flags & SHF_ALLOC) || section->sh_flags & SHF_TLS) continue;
      start_ = std::min(start_, section->sh_addr), end_ = std::max(end_, section->sh_addr + section->sh_size);
      if (section->sh_flags & SHF_EXECINSTR) is_helper_.resize(std::min(end_ / 4 + 1, size_t(1) << kSiteBits));
      if (section->sh_type == SHT_NOBITS) unset_start_ = section->sh_addr, unset_size_ = section->sh_size;
    }
    auto symbols = reinterpret_cast<const Elf64_Sym*>(image + table->sh_offset);
    for (auto symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; ++symbol) {
      const char* name = image + sections[table->sh_link].sh_offset + symbol->st_name;
      if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && is_helper(name)) mark_helper(*symbol);
      if (ELF64_ST_TYPE(symbol->st_info) == STT_TLS && symbol->st_size)
        add_variable(*symbol, name, sections[symbol->st_shndx], image);
    }
  }

  size_t offset_of(const void* address) const { return uintptr_t(address) - base_; }

  // Whether a mangled name is in the namespace of the emulator's headers, or in std.
  static bool is_helper(const char* name) {
    if (strncmp(name, "_Z", 2)) return false;
    name += 2 + strspn(name + 2, "NKVL");
    return !strncmp(name, "3emu", 4) || !strncmp(name, "St", 2);
  }

  void mark_helper(const Elf64_Sym& function) {
    size_t end = std::min((function.st_value + function.st_size + 3) / 4, is_helper_.size());
    for (size_t site = (function.st_value + 3) / 4; site < end; ++site) is_helper_[site] = true;
  }

  void add_variable(const Elf64_Sym& symbol, const char* name, const Elf64_Shdr& section, const char* image) {
    Variable variable{Variable::kShared, plain_name(name), symbol.st_value, symbol.st_size, {}};
    if (!strncmp(name, "_ZGV", 4) || !strcmp(name, "__tls_guard")) {
      variable.kind = Variable::kConstructorGuard;
    } else if (section.sh_type != SHT_NOBITS) {
      variable.kind = Variable::kConstant;
      variable.contents.assign(image + section.sh_offset + symbol.st_value, symbol.st_size);
    } else if (symbol.st_size % kDynamicLength == 0) {
      variable.kind = Variable::kDynamicShared;
    }
    variables.push_back(variable);
  }

  static std::string plain_name(const char* symbol) {
    char* demangled = strncmp(symbol, "_Z", 2) ? nullptr : abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    std::string name = demangled ? demangled : symbol;
    free(demangled);
    return name.substr(name.rfind(':') + 1);
  }

  void* handle_;
  uintptr_t base_;
  size_t start_ = SIZE_MAX, end_ = 0, unset_start_ = 0, unset_size_ = 0;
  std::vector<uint8_t> is_helper_;  // for each site
};

}  // namespace emu
