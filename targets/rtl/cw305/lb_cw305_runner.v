// Runs the sampler once for each request, on the crypto clock. lb_cw305_registers describes the
// signals that cross between the clocks.
//
// The sampler is held in reset between runs, so every run takes the same course. A run begins 16
// cycles after its request, to part it from the bus; one that `waits`, 16 after usb_trigger rises.
// `trigger` is high from the cycle of `start` to the cycle of the last sample, and `cycles` counts
// those. In a run that `leaks`, 128 flip-flops toggle in each of them, which any probe should see.
`default_nettype none

module lb_cw305_runner #(
    parameter integer BATCH       = 16,
    parameter integer TAPE_BITS   = 6,
    parameter integer SAMPLE_BITS = 4
) (
    input  wire                   clk,
    // From usb_clk's domain, and back.
    input  wire                   requested,
    input  wire                   waits,
    input  wire                   leaks,
    input  wire                   usb_trigger,
    input  wire                   reset_request,
    output reg                    served,
    output reg                    reset_done,
    output reg  [31:0]            cycles,
    // The sampler, whose tape is always valid and whose samples are always taken.
    output reg                    trigger,
    output wire                   sampler_rst,
    output wire                   start,
    input  wire                   ready,
    input  wire                   tape_ready,
    output wire [TAPE_BITS-1:0]   tape_address,
    input  wire                   dout_valid,
    output reg  [SAMPLE_BITS-1:0] sample_address
);
    localparam integer LAST_SAMPLE = BATCH - 1;

    wire rst, requested_here, released;

    lb_synchroniser reset_sync (.clk(clk), .level(reset_request), .synchronised(rst));
    lb_synchroniser request_sync (.clk(clk), .level(requested), .synchronised(requested_here));
    lb_synchroniser release_sync (.clk(clk), .level(usb_trigger), .synchronised(released));

    // Nothing reads it, so synthesis must be told to keep it.
    (* keep = "true", dont_touch = "true" *)
    reg [127:0] known_leak;

    always @(posedge clk) known_leak <= trigger && leaks ? ~known_leak : 128'b0;

    reg [3:0]           pause;
    reg [TAPE_BITS-1:0] position;  // of the word that the sampler sees

    assign sampler_rst  = !trigger;
    assign start        = trigger && ready;
    assign tape_address = tape_ready ? position + 1'b1 : position;

    always @(posedge clk) begin
        reset_done <= rst;
        if (rst) begin
            served  <= 0;
            trigger <= 0;
            pause   <= 0;
        end else if (trigger) begin
            cycles <= cycles + 1;
            if (dout_valid && sample_address == LAST_SAMPLE[SAMPLE_BITS-1:0]) begin
                trigger <= 0;
                served  <= !served;
            end
        end else if (requested_here != served && (!waits || released || pause != 0)) begin
            cycles  <= 0;
            pause   <= pause + 1'b1;
            trigger <= &pause;
        end

        if (trigger) begin
            position <= tape_address;
            if (dout_valid) sample_address <= sample_address + 1'b1;
        end else begin
            position       <= 0;
            sample_address <= 0;
        end
    end
endmodule

`default_nettype wire
