// The registers, on usb_clk. A register's number is what CW305.fpga_write and fpga_read take: the
// bus address without its low 7 bits. Words are 32 bits, and little-endian.
//
//     0x0000  IDENTITY  read   8 words: "LBGS", this map's version (2), the sampler (0 for
//                              merge-exchange, 1 for binary search), batch, precision, depth, sign
//                              (0 fresh, 1 from the key), and the CRC-32 of the table's entries
//     0x0001  STATUS    read   3 words: busy (0 or 1), runs finished since reset, and the cycles of
//                              the last run
//     0x0002  GO        write  any byte starts a run, unless busy. With bit 1 set, the run waits
//                              for usb_trigger, and needs no usb_clk until it is over. With bit 2,
//                              it has the known leak
//     0x0003  RESET     write  any byte abandons a run, and clears STATUS; the buffers stay
//     0x1000+ SAMPLES   read   a signed word for each sample, 32 to a register
//     0x2000+ TAPE      both   the tape, 128 bytes to a register; not written while busy
//
// Write RESET first, and wait until not busy. A reset, like a run, ends only if the crypto clock
// is running. Once busy reads 0, all else holds still until the next write. Every run reads the
// tape from its first byte. Past the end of a buffer, and anywhere else, writes do nothing and
// reads give zero.
//
// Only single levels cross between the clocks. `requested` toggles to ask for a run, and `served`
// follows when it is over. `reset_request` stays high until `reset_done` answers. `cycles` is
// copied only after `served` has shown that it is at rest, and `waits` and `leaks` are used only
// after `requested` has.
`include "cdt_table.vh"
`default_nettype none

module lb_cw305_registers #(
    parameter integer BINARY_SEARCH = 0,
    parameter integer BATCH         = `LB_CDT_BATCH,
    parameter integer SIGN_FROM_KEY = `LB_CDT_SIGN_FROM_KEY,
    parameter integer TAPE_BYTES    = 144
) (
    input  wire        usb_clk,
    input  wire [20:0] address,
    input  wire        write,
    input  wire [2:1]  options,  // these bits of the byte that is written
    output wire [7:0]  read_data,
    output wire [3:0]  tape_write,
    input  wire [31:0] tape_word,
    input  wire [31:0] sample_word,
    output reg         requested,
    output reg         waits,
    output reg         leaks,
    output reg         reset_request,
    // From the crypto clock's domain.
    input  wire        served,
    input  wire        reset_done,
    input  wire [31:0] cycles
);
    localparam [13:0] IDENTITY = 0, STATUS = 1, GO = 2, RESET = 3;

    wire [13:0] register = address[20:7];
    wire [4:0]  word_number = address[6:2];
    wire        in_samples = address[20:19] == 1 && address[18:2] < BATCH[16:0];
    wire        in_tape = address[20] && {1'b0, address[19:0]} < TAPE_BYTES[20:0];

    wire served_here, reset_done_here;

    lb_synchroniser served_sync (.clk(usb_clk), .level(served), .synchronised(served_here));
    lb_synchroniser reset_sync (.clk(usb_clk), .level(reset_done), .synchronised(reset_done_here));

    reg        counted;  // `served`, as of the latest run in `runs`
    reg [31:0] runs, last_cycles;

    wire resetting = reset_request || reset_done_here;
    wire busy = resetting || requested != counted;

    assign tape_write = write && in_tape && !busy ? 4'b1 << address[1:0] : 4'b0;

    always @(posedge usb_clk) begin
        if (write && register == RESET) reset_request <= 1;
        else if (reset_done_here) reset_request <= 0;

        if (resetting) begin
            requested   <= 0;
            counted     <= 0;
            runs        <= 0;
            last_cycles <= 0;
        end else if (served_here != counted) begin
            counted     <= served_here;
            runs        <= runs + 1;
            last_cycles <= cycles;
        end else if (write && register == GO && !busy) begin
            requested <= !requested;
            waits     <= options[1];
            leaks     <= options[2];
        end
    end

    // These take a cycle, to keep in step with the buffers.
    reg [31:0] own_word;
    reg [1:0]  byte_number;
    reg        from_samples, from_tape;

    wire [31:0] word = from_tape ? tape_word : from_samples ? sample_word : own_word;

    assign read_data = word[8*byte_number+:8];

    always @(posedge usb_clk) begin
        byte_number  <= address[1:0];
        from_samples <= in_samples;
        from_tape    <= in_tape;
        case ({register, word_number})
            {IDENTITY, 5'd0}: own_word <= "SGBL";
            {IDENTITY, 5'd1}: own_word <= 2;
            {IDENTITY, 5'd2}: own_word <= BINARY_SEARCH;
            {IDENTITY, 5'd3}: own_word <= BATCH;
            {IDENTITY, 5'd4}: own_word <= `LB_CDT_PRECISION;
            {IDENTITY, 5'd5}: own_word <= `LB_CDT_DEPTH;
            {IDENTITY, 5'd6}: own_word <= SIGN_FROM_KEY;
            {IDENTITY, 5'd7}: own_word <= `LB_CDT_CHECKSUM;
            {STATUS, 5'd0}:   own_word <= {31'b0, busy};
            {STATUS, 5'd1}:   own_word <= runs;
            {STATUS, 5'd2}:   own_word <= last_cycles;
            default:          own_word <= 0;
        endcase
    end
endmodule

`default_nettype wire
