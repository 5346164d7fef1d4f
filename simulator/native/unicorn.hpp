// Unicorn's C interface, loaded from the library inside its Python package.
#pragma once

#include <dlfcn.h>
#include <unicorn/unicorn.h>

#include <stdexcept>
#include <string>

namespace leakbench
{

class Unicorn
{
    // Never closed: Python's own binding may be using the same library.
    void *const library_;

    void *symbol(const char *name) const
    {
        void *found = library_ ? dlsym(library_, name) : nullptr;
        if (!found) {
            throw std::runtime_error(dlerror());
        }
        return found;
    }

public:
    explicit Unicorn(const std::string &path) : library_(dlopen(path.c_str(), RTLD_NOW)) {}

#define LB_IMPORT(name)                                                                            \
    decltype(&::uc_##name) const name =                                                            \
        reinterpret_cast<decltype(&::uc_##name)>(symbol("uc_" #name))
    LB_IMPORT(open);
    LB_IMPORT(close);
    LB_IMPORT(ctl);
    LB_IMPORT(strerror);
    LB_IMPORT(mem_map_ptr);
    LB_IMPORT(mmio_map);
    LB_IMPORT(hook_add);
    LB_IMPORT(reg_read);
    LB_IMPORT(reg_write);
    LB_IMPORT(context_alloc);
    LB_IMPORT(context_save);
    LB_IMPORT(context_restore);
    LB_IMPORT(context_free);
    LB_IMPORT(emu_start);
    LB_IMPORT(emu_stop);
#undef LB_IMPORT

    void check(uc_err error) const
    {
        if (error != UC_ERR_OK) {
            throw std::runtime_error(std::string("Unicorn: ") + strerror(error));
        }
    }
};

} // namespace leakbench
