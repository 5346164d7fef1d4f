// The test bench of the platform rtl, for any design. simulator/rtl.py is the other end.
//
// With an argument, it lists the design's signals, and the files that it reads. Without, it reads a
// line that describes some calls, and then their inputs; makes as many as fit in a batch; and
// writes how many, a Head for each, their outputs, and their Samples or Readings.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "rtl_channel.hpp"
#include "rtl_design.hpp"

namespace bench
{

using Bytes = std::vector<std::uint8_t>;

template <class T> void append(Bytes &to, const T &value)
{
    const auto *bytes = reinterpret_cast<const std::uint8_t *>(&value);
    to.insert(to.end(), bytes, bytes + sizeof value);
}

template <class T> T next()
{
    T value{};
    std::cin >> value;
    return value;
}

Channel next_channel()
{
    std::vector<std::string> names(next<std::size_t>());
    for (auto &name : names) {
        std::cin >> name;
    }
    return Channel(std::move(names));
}

struct Sample {
    std::uint32_t fetch, bus;
    std::uint16_t control, address;
    std::uint32_t data;
};

enum Failure : std::uint32_t { none, never_ready, never_busy, never_done, too_many };

constexpr unsigned reset_cycles = 8;

// An argument: one word on a port, or a stream of them with a handshake.
struct Port {
    std::string name = next<std::string>();
    bool is_output = next<bool>(), streams = next<bool>();
    std::uint32_t words = next<std::uint32_t>(), moved = 0;
    Wire data, valid, ready;
    Bytes buffer;

    void attach(const Model &model)
    {
        data = model.port(name);
        if (streams) {
            valid = model.port(name + "_valid");
            ready = model.port(name + "_ready");
        }
        moved = 0;
        buffer.assign(words * data.size, 0);
        if (!is_output) {
            std::cin.read(reinterpret_cast<char *>(buffer.data()), std::streamsize(buffer.size()));
        }
    }

    // Drive the port for the coming cycle.
    void offer()
    {
        if (streams) {
            *(is_output ? ready : valid).at = is_output || moved < words;
        }
        if (!is_output && moved < words) {
            std::memcpy(data.at, &buffer[moved * data.size], data.size);
        }
    }

    // Note what the coming edge moves, and return whether anything.
    bool transfer()
    {
        if (!streams || !*valid.at || !*ready.at) {
            return false;
        }
        if (is_output && moved < words) {
            std::memcpy(&buffer[moved * data.size], data.at, data.size);
        }
        moved++;
        return true;
    }
};

class Bench
{
public:
    Bench()
    {
        for (auto &cycle : probed_) {
            std::cin >> cycle;
        }
    }

    void run(std::FILE *reply)
    {
        const auto calls = next<std::uint32_t>();
        std::cin.get();
        std::uint32_t made = 0;
        Failure failure = none;
        for (std::size_t total = 0; made < calls && total < batch_ && !failure; made++) {
            std::uint32_t cycles = 0;
            failure = call(cycles);
            total += cycles;
            append(heads_, cycles);
            append(heads_, failure);
            for (const Port &port : ports_) {
                append(heads_, port.moved);
                if (port.is_output) {
                    outputs_.insert(outputs_.end(), port.buffer.begin(), port.buffer.end());
                }
            }
        }
        std::fwrite(&made, sizeof made, 1, reply);
        write(heads_, reply);
        write(outputs_, reply);
        write(samples_, reply);
        write(readings_, reply);
    }

private:
    template <class T> static void write(const std::vector<T> &items, std::FILE *to)
    {
        std::fwrite(items.data(), sizeof(T), items.size(), to);
    }

    Failure call(std::uint32_t &cycles)
    {
        Model model;
        std::uint8_t &clock = *model.port(clock_).at, &reset = *model.port(reset_).at;
        std::uint8_t &start = *model.port(start_).at, &ready = *model.port(ready_).at;
        const auto settle = [&](bool level) {
            clock = level;
            model.design.eval();
        };
        for (Port &port : ports_) {
            port.attach(model);
        }
        // The reset begins with an edge, for the sake of those that are asynchronous.
        reset = !reset_level_;
        settle(false);
        for (std::uint32_t cycle = 0; cycle <= reset_cycles || !ready; cycle++) {
            if (cycle > limit_) {
                return never_ready;
            }
            reset = (cycle < reset_cycles) == reset_level_;
            settle(false);
            settle(true);
        }
        settle(false);
        for (Channel &channel : channels_) {
            channel.attach(model, both_phases_);
        }

        start = 1;
        for (Port &port : ports_) {
            port.offer();
        }
        std::size_t probes = 0;
        for (bool busy = false;; cycles++) {
            settle(false);
            observe(cycles, probes);
            if (busy && ready && drained()) {
                break;
            }
            busy |= cycles && !ready;
            if (cycles == limit_) {
                return busy ? never_done : never_busy;
            }
            bool moving = false;
            for (Port &port : ports_) {
                moving |= port.transfer();
                if (port.moved > port.words) {
                    return too_many;
                }
            }
            settle(true);
            start = 0;
            for (std::size_t i = 0; moving && i < ports_.size(); i++) {
                ports_[i].offer();
            }
            if (both_phases_) {
                settle(true);
                for (Channel &channel : channels_) {
                    channel.read_middle();
                }
            }
        }
        readings_.resize(readings_.size() + (probed_.size() - probes) * channels_[0].signals());
        for (Port &port : ports_) {
            if (port.is_output && !port.streams) {
                std::memcpy(port.buffer.data(), port.data.at, port.data.size);
            } else if (port.is_output && *port.valid.at) {
                port.moved++;
                return too_many;
            }
        }
        return none;
    }

    bool drained() const
    {
        for (const Port &port : ports_) {
            if (port.is_output && port.streams && port.moved < port.words) {
                return false;
            }
        }
        return true;
    }

    void observe(std::uint32_t cycle, std::size_t &probes)
    {
        auto &[control, address, data] = channels_;
        if (!probed_.empty()) {
            control.read();
            if (probes < probed_.size() && probed_[probes] == cycle) {
                probes++;
                for (std::size_t signal = 0; signal < control.signals(); signal++) {
                    readings_.push_back(control.of_signal(signal));
                }
            }
        } else if (control.signals() + address.signals() + data.signals()) {
            for (Channel &channel : channels_) {
                channel.read();
            }
            samples_.push_back({control.digest(), address.digest(),
                                std::uint16_t(control.toggles()), std::uint16_t(address.toggles()),
                                data.toggles()});
        }
    }

    // These are read from the request, in this order.
    const std::string clock_ = next<std::string>(), reset_ = next<std::string>();
    const bool reset_level_ = next<bool>(), both_phases_ = next<bool>();
    const std::string start_ = next<std::string>(), ready_ = next<std::string>();
    const std::uint32_t limit_ = next<std::uint32_t>(), batch_ = next<std::uint32_t>();
    std::vector<Port> ports_ = std::vector<Port>(next<std::size_t>());
    Channel channels_[3] = {next_channel(), next_channel(), next_channel()};
    std::vector<std::uint32_t> probed_ = std::vector<std::uint32_t>(next<std::size_t>());

    Bytes heads_, outputs_;
    std::vector<Sample> samples_;
    std::vector<Reading> readings_;
};

// Versions of Verilator give an element's width in two ways.
template <class Variable> auto bits_of(const Variable &each, int) -> decltype(int(each.entBits()))
{
    return int(each.entBits());
}

template <class Variable> int bits_of(const Variable &each, long)
{
    return each.packed().elements();
}

std::FILE *listing = nullptr;

void list_signals(std::FILE *reply)
{
    Model model;
    listing = reply;
    model.design.eval();
    for (const auto &[path, scope] : *model.context.scopeNameMap()) {
        if (!scope->varsp()) {
            continue;
        }
        for (const auto &[name, each] : *scope->varsp()) {
            const auto type = each.vltype();
            if (!each.isParam() && type >= VLVT_UINT8 && type <= VLVT_WDATA) {
                std::fprintf(reply, "%s.%s %d %u %zu\n", path + std::strlen("TOP."), name,
                             bits_of(each, 0), each.entSize(), each.totalSize() / each.entSize());
            }
        }
    }
}

} // namespace bench

// The linker sends each fopen here.
extern "C" std::FILE *__real_fopen(const char *, const char *);
extern "C" std::FILE *__wrap_fopen(const char *path, const char *mode)
{
    if (bench::listing && *mode == 'r') {
        std::fprintf(bench::listing, "< %s\n", path);
    }
    return __real_fopen(path, mode);
}

// A design that stops itself, or misses a file that it reads, has not been tested.
void vl_finish(const char *file, int line, const char *)
{
    bench::fail(file, line, "the design called $finish");
}

void vl_stop(const char *file, int line, const char *)
{
    bench::fail(file, line, "the design called $stop, $error or $fatal");
}

void vl_fatal(const char *file, int line, const char *, const char *message)
{
    bench::fail(file, line, message);
}

void vl_warn(const char *file, int line, const char *, const char *message)
{
    bench::fail(file, line, message);
}

int main(int arguments, char **)
{
    // What the design prints must not get into the reply.
    std::FILE *reply = fdopen(dup(STDOUT_FILENO), "wb");
    if (!reply || !std::freopen("/dev/null", "w", stdout)) {
        return 1;
    }
    std::ios::sync_with_stdio(false);
    if (arguments > 1) {
        bench::list_signals(reply);
    } else {
        bench::Bench().run(reply);
    }
    return std::fclose(reply) != 0;
}
