#include "lockstep.hpp"

#include <limits>
#include <stdexcept>

namespace leakbench
{

constexpr std::uint32_t nowhere = 1;
constexpr std::size_t most_beats = 32;
// Unicorn reports an access that crosses one of its pages as several.
constexpr std::uint32_t unicorn_page_size = 1024;
enum Channel { control_channel, address_channel, data_channel, power_channel };

LockStep::LockStep(const Lanes &lanes, Layout layout, bool aligned_only,
                   std::function<Lifted(std::uint32_t)> lift, std::vector<std::uint32_t> fetch,
                   std::vector<std::uint32_t> bus, std::vector<std::int16_t> noise,
                   std::uint64_t seed)
    : lanes_(lanes), layout_(std::move(layout)), aligned_only_(aligned_only),
      lift_(std::move(lift)), fetch_(std::move(fetch)), bus_(std::move(bus)),
      noise_(std::move(noise)), seed_(seed), memory_(layout_), rows_(std::make_unique<Rows>())
{
    if (fetch_.empty() || fetch_.size() != bus_.size() || noise_.size() != quantiles) {
        throw std::invalid_argument("a reference trace and a whole table of noise are needed");
    }
    Flags &flags = rows_->flags;
    Row *others[] = {&flags.n, &flags.z, &flags.c, &flags.v, &rows_->ge};
    for (std::size_t r = 0; r < no_row; r++) {
        by_number_[r] = r < first_flag_row        ? rows_->registers[r].at
                        : r < first_temporary_row ? others[r - first_flag_row]->at
                                                  : rows_->temporaries[r - first_temporary_row].at;
    }
}

void LockStep::start(std::uint8_t *frames, std::size_t stride, std::size_t count,
                     const std::int64_t *traces, const std::uint8_t *labels)
{
    for (const Region &region : layout_.regions) {
        if (!count || count > max_lanes ||
            (region.use == Use::argument &&
             region.frame_offset + region.contents.size() > stride)) {
            throw std::invalid_argument("give 1 to 256 whole frames");
        }
    }
    count_ = count;
    alive_count_ = n_ = (count + lane_group - 1) / lane_group * lane_group;
    in_class_[0] = in_class_[1] = 0;
    span_[0] = span_[1] = {0, 0};
    for (std::size_t lane = 0; lane < n_; lane++) {
        const std::size_t own = std::min(lane, count - 1);
        traces_[lane] = traces[own], labels_[lane] = labels[own] != 0;
        const lb_random random = lb_random_start(seed_, traces_[lane], LB_STREAM_NOISE);
        for (int k = 0; k < 4; k++) {
            rows_->noise.state[k].at[lane] = random.s[k];
        }
        for (int label = 0; label < 2; label++) {
            rows_->members[label].at[lane] = lane < count && labels_[lane] == label ? ~0u : 0;
        }
        auto &[from, end] = span_[labels_[lane]];
        from = end ? from : lane / lane_group * lane_group;
        end = (lane / lane_group + 1) * lane_group;
        in_class_[labels_[lane]] += lane < count;
    }
    alive_.fill(1);
    address_differed_.fill(0);
    divergence = {};
    drop_reason.clear();
    samples_ = 0;
    ended_ = false;
    memory_.reset(frames, stride, count, n_);
    launch(layout_.prepare ? layout_.prepare : layout_.invoke,
           layout_.prepare ? Phase::preparing : Phase::before);
}

// Begin a function of the harness, from fresh registers and an empty stack.
void LockStep::launch(std::uint32_t function, Phase phase)
{
    for (std::size_t r = 0; r < first_temporary_row; r++) {
        std::fill_n(row(r), n_, r == 0 ? layout_.table : r == lr_row ? layout_.halt | 1 : 0);
    }
    std::fill_n(row(sp_row), n_, memory_.wipe_stack());
    phase_ = phase;
    pc_ = function & ~1u;
    boundary_ = phase == Phase::before ? layout_.entry : layout_.halt;
    trace_boundary_ = nowhere;
    executed_ = traced_function_calls_ = it_ = 0;
    tracing_ = false;
}

std::size_t LockStep::sum(const std::vector<Tile> &tiles)
{
    std::size_t room = std::numeric_limits<std::size_t>::max();
    noisy_ = false;
    for (const Tile &tile : tiles) {
        if (tile.width <= most_beats || tile.channel > power_channel) {
            throw std::invalid_argument("a tile is too narrow, or of no channel");
        }
        room = std::min(room, tile.width - most_beats);
        noisy_ |= tile.channel == power_channel;
    }
    tiles_ = &tiles, recording_ = nullptr, tile_start_ = samples_;
    run(room);
    return all_alive() ? samples_ - tile_start_ : 0;
}

bool LockStep::record(Recording &into)
{
    const std::size_t length = fetch_.size();
    if (count_ * length > into.capacity || samples_) {
        throw std::invalid_argument("the recording is too small, or the calls have begun");
    }
    tiles_ = nullptr, recording_ = &into, noisy_ = true, tile_start_ = 0;
    run(std::numeric_limits<std::size_t>::max());
    into.starts.assign(1, 0);
    for (std::size_t lane = 0; all_alive() && lane < count_; lane++) {
        if (lane) {
            std::copy_n(&into.control[0], length, &into.control[lane * length]);
        }
        std::copy_n(fetch_.data(), length, &into.fetch[lane * length]);
        into.starts.push_back(std::int64_t((lane + 1) * length));
    }
    into.used = std::size_t(into.starts.back());
    return all_alive();
}

void LockStep::drop(std::size_t lane, const char *reason)
{
    if (alive_[lane]) {
        alive_[lane] = 0;
        drop_reason = reason, drop_pc = pc_;
        // Give up if recording, which needs all lanes, or if under half of the lanes are left:
        // those are not worth the three more runs that finish this one, undo its sums and repeat
        // it.
        if (--alive_count_ < n_ / 2 || recording_) {
            throw Declined{reason};
        }
    }
}

// Return `wanted`, or without it the first live lane's value, and drop the lanes that differ.
Lane LockStep::common_value(const Lane *values, const char *reason, std::optional<Lane> wanted)
{
    const Lane value =
        wanted.value_or(values[std::find(alive_.begin(), alive_.end(), 1) - alive_.begin()]);
    const bool all = lanes_.all_are(n_, values, value);
    for (std::size_t lane = 0; !all && lane < n_; lane++) {
        if (values[lane] != value) {
            drop(lane, reason);
        }
    }
    return value;
}

// Run instructions until the calls end, or the tiles have got `room` samples with no lane dropped.
void LockStep::run(std::size_t room)
{
    try {
        while (!ended_ && (samples_ - tile_start_ < room || !all_alive())) {
            if (pc_ == boundary_) {
                cross_phase_boundary();
                if (ended_ || !executed_) {
                    continue;
                }
            }
            if (pc_ == trace_boundary_) {
                cross_trace_boundary();
            }
            const Lifted &instruction = lifted();
            const bool in_it = it_ != 0;
            const Lane *pass = nullptr;
            bool runs = true;
            if (in_it) {
                Lane *holds = rows_->pass.at;
                lanes_.condition(it_ >> 4, n_, holds, rows_->flags);
                const bool alike = lanes_.all_are(n_, holds, holds[0]);
                pass = alike ? nullptr : holds;
                runs = !alike || holds[0];
                it_ = it_ & 7 ? (it_ & 0xe0) | (it_ << 1 & 0x1f) : 0;
            }
            if (instruction.it && in_it) {
                throw Declined{"an IT block is within another"};
            }
            it_ |= instruction.it;
            next_ = pc_ + instruction.size;
            accesses_.clear();
            jump_ = nullptr;
            if (runs) {
                execute(instruction, pass, in_it);
            }
            if (tracing_) {
                retire(instruction, pass, runs);
            }
            if (jump_) {
                jump(*jump_, pass);
            }
            pc_ = next_;
            if (++executed_ > layout_.max_instructions) {
                throw Declined{"a call is too long"};
            }
        }
    } catch (const Declined &declined) {
        drop_reason = declined.reason, drop_pc = pc_;
        alive_.fill(0);
        alive_count_ = 0;
        ended_ = true;
    }
}

// Enter the function under test, leave it, or come to the end of a function of the harness.
void LockStep::cross_phase_boundary()
{
    if (phase_ == Phase::preparing) {
        launch(layout_.invoke, Phase::before);
    } else if (phase_ == Phase::before) {
        phase_ = Phase::inside;
        boundary_ = common_value(row(lr_row), "calls return to different places") & ~1u;
        entry_sp_ = common_value(row(sp_row), "calls have different stacks");
        memory_.narrow_stack(entry_sp_ - layout_.stack_limit);
        trace_boundary_ = layout_.traced_function;
    } else {
        phase_ = Phase::after;
        tracing_ = false;
        boundary_ = layout_.halt;
        trace_boundary_ = nowhere;
        ended_ = pc_ == layout_.halt;
        stack_used = entry_sp_ - std::min(memory_.lowest, entry_sp_);
        if (samples_ != fetch_.size()) {
            throw Declined{"paths part"};
        }
    }
}

// Start tracing on entry to the traced function, or stop on its return.
void LockStep::cross_trace_boundary()
{
    const Lane sp = common_value(row(sp_row), "calls have different stacks");
    if (tracing_) {
        tracing_ = sp < traced_sp_;
        trace_boundary_ = tracing_ ? pc_ : nowhere;
    } else if (++traced_function_calls_ == layout_.traced_call) {
        tracing_ = true;
        trace_boundary_ = common_value(row(lr_row), "calls return to different places") & ~1u;
        traced_sp_ = sp;
        fetch_wires_ = pc_;
        std::copy(std::begin(rows_->registers), std::end(rows_->registers), rows_->old);
        std::fill(std::begin(rows_->ports), std::end(rows_->ports), Row{});
        rows_->address_wires = rows_->bus_wires = {};
    }
}

// Return the instruction at the program counter, which is lifted on its first use.
const Lifted &LockStep::lifted()
{
    if (pc_ % 2 || !memory_.is_code(pc_)) {
        throw Declined{"it is no code, or code among changed data"};
    }
    auto &known = code_[pc_ >> window_bits];
    const std::size_t index = (pc_ - memory_.find(pc_, 2, false)->start) / 2;
    if (index >= known.size()) {
        known.resize(index + 1);
    }
    if (!known[index]) {
        known[index] = std::make_unique<Lifted>(lift_(pc_));
    }
    if (known[index]->beats.empty() || known[index]->beats.size() > most_beats) {
        throw Declined{"the engine lacks the instruction"};
    }
    return *known[index];
}

void LockStep::execute(const Lifted &instruction, const Lane *pass, bool in_it)
{
    for (const LaneStep &step : instruction.steps) {
        Lane *to = row(step.to);
        switch (Opcode(step.opcode)) {
        case Opcode::condition:
            lanes_.condition(step.constant, n_, to, rows_->flags);
            break;
        case Opcode::load:
        case Opcode::store:
            transfer(step, accesses_.empty() ? instruction.alignment : 1, pass);
            break;
        case Opcode::set_outside_it:
            if (in_it) {
                break;
            }
            [[fallthrough]];
        case Opcode::set:
            lanes_.compute(pass ? Alu::select : Alu::copy, n_, to, row(step.b),
                           pass ? to : row(step.b), pass, 0);
            // Cores differ in whether they keep the stack pointer's two low bits.
            for (std::size_t lane = 0; step.to == sp_row && lane < n_; lane++) {
                if (to[lane] & 3) {
                    drop(lane, "the stack pointer is not aligned");
                }
            }
            break;
        case Opcode::jump:
        case Opcode::exchange:
            jump_ = &step;
            break;
        default:
            lanes_.compute(Alu(step.opcode), n_, to, row(step.a), row(step.b), row(step.c),
                           step.constant);
        }
    }
}

// Load or store: for all lanes at once if they use the same word, and else lane by lane.
void LockStep::transfer(const LaneStep &step, unsigned alignment, const Lane *pass)
{
    const bool write = Opcode(step.opcode) == Opcode::store;
    const unsigned size = step.constant;
    const Lane mask = ~0u >> (32 - 8 * size), *address = row(step.a);
    Lane *value = row(write ? step.b : step.to);
    accesses_.push_back({address, value});
    alignment = aligned_only_ ? size : alignment;
    auto area_of = [&](Lane at) {
        const bool unaligned =
            at & (alignment - 1) || at % unicorn_page_size + size > unicorn_page_size;
        return unaligned ? nullptr : memory_.find(at, size, write);
    };
    const char *bad_access = "an access is out of bounds, or not aligned";

    if (const Lane at = address[0];
        !pass && at % 4 + size <= 4 && lanes_.all_are(n_, address, at)) {
        LaneMemory::Area *area = area_of(at);
        if (!area) {
            throw Declined{bad_access};
        }
        Lane *word = memory_.row(*area, at, write);
        if (write) {
            lanes_.insert(n_, word, value, at % 4 * 8, mask);
        } else if (word) {
            lanes_.extract(n_, value, word, at % 4 * 8, mask);
        } else {
            lanes_.compute(Alu::copy, n_, value, nullptr, nullptr, nullptr,
                           LaneMemory::initial_word(*area, at) >> at % 4 * 8 & mask);
        }
        return;
    }
    for (std::size_t lane = 0; lane < n_; lane++) {
        if (!alive_[lane] || (pass && !pass[lane])) {
            continue;
        }
        LaneMemory::Area *area = area_of(address[lane]);
        if (!area) {
            drop(lane, bad_access);
            continue;
        }
        Lane loaded = 0;
        for (unsigned done = 0; done < size;) { // a word, or parts of two
            const Lane at = address[lane] + done, bytes = std::min(size - done, 4 - at % 4);
            const Lane part = ~0u >> (32 - 8 * bytes), shift = at % 4 * 8;
            Lane *word = memory_.row(*area, at, write);
            if (write) {
                word[lane] = (word[lane] & ~(part << shift)) | (value[lane] >> 8 * done & part)
                                                                   << shift;
            } else {
                loaded |=
                    ((word ? word[lane] : LaneMemory::initial_word(*area, at)) >> shift & part)
                    << 8 * done;
            }
            done += bytes;
        }
        value[lane] = write ? value[lane] : loaded;
    }
}

// Choose the next instruction, and drop the lanes that go elsewhere. While tracing, the path is the
// reference call's. Otherwise it is the first live lane's.
void LockStep::jump(const LaneStep &step, const Lane *pass)
{
    if (it_) {
        throw Declined{"a jump is not the last of its IT block"};
    }
    const bool exchanges = Opcode(step.opcode) == Opcode::exchange;
    const Lane *taken = row(step.c);
    if (!pass && step.b == no_row && (!taken || lanes_.all_are(n_, taken, taken[0]))) {
        next_ = !taken || taken[0] ? step.constant : next_;
        return;
    }
    // Targets are compared with their Thumb bit, so that a lane that lacks it is the odd one.
    Lane *next = rows_->next.at;
    lanes_.compute(Alu::copy, n_, next, nullptr, row(step.b), nullptr, step.constant);
    lanes_.compute(Alu::bit_or, n_, next, next, nullptr, nullptr, !exchanges);
    for (const Lane *where_taken : {taken, pass}) {
        if (where_taken) {
            lanes_.compute(Alu::select, n_, next, next, nullptr, where_taken, next_ | 1);
        }
    }
    const bool known = tracing_ && samples_ < fetch_.size();
    next_ = common_value(next, "paths part",
                         known ? std::optional(fetch_[samples_] | 1) : std::nullopt) ^
            1;
}

// Emit the samples of the instruction that has just run, one for each beat.
void LockStep::retire(const Lifted &instruction, const Lane *pass, bool ran)
{
    const std::size_t beats = instruction.beats.size();
    if (samples_ + beats > fetch_.size() || fetch_[samples_] != pc_) {
        throw Declined{"paths part"};
    }
    if (!all_alive()) {
        samples_ += beats;
        return;
    }
    Rows &rows = *rows_;
    for (std::size_t b = 0; b < beats; b++) {
        Drive drives[2 * max_ports + 1], access = {};
        std::size_t count = 0;
        if (ran) {
            visit_beat(
                instruction.beats[b], b, beats, accesses_.size(),
                [&](std::size_t port, std::size_t reg) {
                    drives[count++] = {rows.ports[port].at, rows.old[reg].at};
                },
                [&](std::size_t reg) {
                    drives[count++] = {rows.old[reg].at, rows.registers[reg].at};
                },
                [&](std::size_t number) {
                    if (access.wires) {
                        throw Declined{"a beat has several accesses"};
                    }
                    access = {rows.address_wires.at, accesses_[number].address};
                    drives[count++] = {rows.bus_wires.at, accesses_[number].value};
                });
        }
        if (count > most_drives) {
            throw Declined{"a beat has too many operands"};
        }
        lanes_.leak(n_, drives, count, access, pass, rows.channels[address_channel].at,
                    rows.channels[data_channel].at);
        if (access.wires && pass) {
            lanes_.compute(Alu::bit_and, n_, rows.bus.at, access.value, pass, nullptr, 0);
        }
        sample(access.wires && pass ? rows.bus.at : access.value);
    }
}

// Record one sample of every lane, or add it to the tiles. `bus` has the lanes' data addresses, and
// is null if no lane made an access.
void LockStep::sample(const Lane *bus)
{
    Rows &rows = *rows_;
    const Lane control = toggles<std::uint64_t>(fetch_wires_, pc_);
    const Lane *address = rows.channels[address_channel].at, *data = rows.channels[data_channel].at;
    Lane *power = rows.channels[power_channel].at;
    if (noisy_) {
        if (samples_ % 2 == 0) {
            lanes_.draw(n_, rows.noise, noise_.data());
        }
        lanes_.power(n_, power, control, address, data, rows.noise.next[samples_ % 2].at);
    }
    if (Recording *into = recording_) {
        into->control[samples_] = std::uint16_t(control);
        for (std::size_t lane = 0, s = samples_; lane < count_; lane++, s += fetch_.size()) {
            into->bus[s] = bus ? bus[lane] : 0;
            into->address[s] = std::uint16_t(address[lane]);
            into->data[s] = std::uint16_t(data[lane]);
            into->power[s] = std::uint16_t(power[lane]);
        }
    } else {
        if (bus ? !lanes_.all_are(n_, bus, bus_[samples_]) : bus_[samples_] != 0) {
            compare_addresses(bus);
        }
        for (const Tile &tile : *tiles_) {
            add_sample(tile, control);
        }
    }
    samples_++;
}

// Count the lanes whose data address at this sample is not the reference call's.
void LockStep::compare_addresses(const Lane *bus)
{
    const std::size_t length = fetch_.size();
    if (divergence.witness.empty()) {
        divergence.other_address.resize(2 * length);
        divergence.first_address.resize(2 * length);
        divergence.witness.resize(length, std::numeric_limits<std::int64_t>::max());
    }
    for (std::size_t lane = 0; lane < count_; lane++) {
        if ((bus ? bus[lane] : 0) != bus_[samples_]) {
            divergence.other_address[labels_[lane] * length + samples_]++;
            divergence.first_address[labels_[lane] * length + samples_] += !address_differed_[lane];
            address_differed_[lane] = 1;
            if (labels_[lane]) {
                divergence.witness[samples_] =
                    std::min(divergence.witness[samples_], traces_[lane]);
            }
        }
    }
}

// Write each class's power sums for the current sample to a tile.
void LockStep::add_sample(const Tile &tile, Lane control)
{
    const Lane *samples = rows_->channels[tile.channel].at;
    const Lane first = tile.channel == control_channel ? control : samples[0];
    const bool alike = tile.channel == control_channel ||
                       (tile.channel != power_channel && lanes_.all_are(n_, samples, first));
    const std::size_t column = samples_ - tile_start_;
    for (std::size_t label = 0; label < 2; label++) {
        Powers sums;
        for (std::size_t p = 0; alike && p < tile.powers; p++) {
            sums.of[p] = (p ? sums.of[p - 1] : in_class_[label]) * first;
        }
        if (!alike) {
            // Where the caller has sorted the lanes by class, each class has its own groups.
            const auto [from, end] = span_[label];
            lanes_.sum(end - from, samples + from, rows_->members[label].at + from, tile.powers > 2,
                       sums);
        }
        for (std::size_t p = 0; p < 2; p++) {
            tile.low[(2 * label + p) * tile.width + column] = std::int64_t(sums.of[p]);
        }
        for (std::size_t p = 2; p < tile.powers; p++) {
            std::uint64_t *words =
                tile.high + 2 * ((label * (tile.powers - 2) + p - 2) * tile.width + column);
            words[0] = std::uint64_t(sums.of[p]), words[1] = std::uint64_t(sums.of[p] >> 64);
        }
    }
}

} // namespace leakbench
