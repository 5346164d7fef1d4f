// A sampler on NewAE's CW305 board. lb_cw305_registers has the register map.
//
// The sampler runs on PLL1, which also goes out to the scope. tio_trigger brackets its run. The
// tape may be up to 1 MiB, if the chip has the memory.
//
// This has been simulated, and synthesised with Yosys. No bitstream has been built or run.
`include "cdt_table.vh"
`default_nettype none

module lb_cw305_top #(
    parameter integer BINARY_SEARCH = 0,  // 0 for merge-exchange
    parameter integer BATCH         = `LB_CDT_BATCH,
    parameter integer SIGN_FROM_KEY = `LB_CDT_SIGN_FROM_KEY
) (
    input  wire        usb_clk,
    input  wire [20:0] usb_addr,
    inout  wire [7:0]  usb_data,
    input  wire        usb_rdn,
    input  wire        usb_wrn,
    input  wire        usb_cen,
    input  wire        usb_trigger,
    input  wire        pll_clk1,
    output wire        tio_clkout,
    output wire        tio_trigger
);
    localparam integer TAPE_BYTES = BATCH * (`LB_CDT_PRECISION / 8 + (SIGN_FROM_KEY == 0 ? 1 : 0));
    localparam integer TAPE_BITS = $clog2(TAPE_BYTES) - 2;
    localparam integer SAMPLE_BITS = BATCH > 1 ? $clog2(BATCH) : 1;
    localparam integer DOUT_BITS = $clog2(`LB_CDT_DEPTH) + 1;

    wire [20:0]            address;
    wire [7:0]             write_data, read_data;
    wire [3:0]             tape_write;
    wire [31:0]            tape_word, sample_word, cycles, tape;
    wire [TAPE_BITS-1:0]   tape_address;
    wire [SAMPLE_BITS-1:0] sample_address;
    wire [DOUT_BITS-1:0]   dout;
    wire write, requested, waits, leaks, served, reset_request, reset_done;
    wire sampler_rst, start, ready, tape_ready, dout_valid;

    lb_cw305_bus bus (
        .usb_clk(usb_clk), .usb_addr(usb_addr), .usb_data(usb_data),
        .usb_rdn(usb_rdn), .usb_wrn(usb_wrn), .usb_cen(usb_cen),
        .address(address), .write(write), .write_data(write_data), .read_data(read_data)
    );

    lb_cw305_registers #(
        .BINARY_SEARCH(BINARY_SEARCH), .BATCH(BATCH), .SIGN_FROM_KEY(SIGN_FROM_KEY),
        .TAPE_BYTES(TAPE_BYTES)
    ) registers (
        .usb_clk(usb_clk), .address(address), .write(write), .read_data(read_data),
        .tape_write(tape_write), .tape_word(tape_word), .sample_word(sample_word),
        .options(write_data[2:1]), .waits(waits), .leaks(leaks),
        .requested(requested), .served(served),
        .reset_request(reset_request), .reset_done(reset_done), .cycles(cycles)
    );

    lb_cw305_tape_buffer #(.ADDRESS_BITS(TAPE_BITS)) tape_buffer (
        .usb_clk(usb_clk), .host_address(address[2+:TAPE_BITS]),
        .host_write(tape_write), .host_byte(write_data), .host_word(tape_word),
        .clk(pll_clk1), .address(tape_address), .word(tape)
    );

    lb_cw305_sample_buffer #(.ADDRESS_BITS(SAMPLE_BITS), .WIDTH(DOUT_BITS)) sample_buffer (
        .clk(pll_clk1), .write(dout_valid), .address(sample_address), .sample(dout),
        .usb_clk(usb_clk), .host_address(address[2+:SAMPLE_BITS]), .host_word(sample_word)
    );

    lb_cw305_runner #(.BATCH(BATCH), .TAPE_BITS(TAPE_BITS), .SAMPLE_BITS(SAMPLE_BITS)) runner (
        .clk(pll_clk1), .requested(requested), .served(served),
        .waits(waits), .leaks(leaks), .usb_trigger(usb_trigger),
        .reset_request(reset_request), .reset_done(reset_done), .cycles(cycles),
        .trigger(tio_trigger), .sampler_rst(sampler_rst), .start(start), .ready(ready),
        .tape_ready(tape_ready), .tape_address(tape_address),
        .dout_valid(dout_valid), .sample_address(sample_address)
    );

    generate
        if (TAPE_BYTES > 1 << 20) begin : refuse
            // There is no such module, so its name becomes the error message.
            the_tape_exceeds_1_MiB_so_lower_BATCH error ();
        end

        if (BINARY_SEARCH != 0) begin : binary_search
            lb_binary_search_sampler #(.BATCH(BATCH), .SIGN_FROM_KEY(SIGN_FROM_KEY)) sampler (
                .clk(pll_clk1), .rst(sampler_rst), .start(start), .ready(ready),
                .tape(tape), .tape_valid(1'b1), .tape_ready(tape_ready),
                .dout(dout), .dout_valid(dout_valid), .dout_ready(1'b1)
            );
        end else begin : merge_exchange
            lb_merge_exchange_sampler #(.BATCH(BATCH), .SIGN_FROM_KEY(SIGN_FROM_KEY)) sampler (
                .clk(pll_clk1), .rst(sampler_rst), .start(start), .ready(ready),
                .tape(tape), .tape_valid(1'b1), .tape_ready(tape_ready),
                .dout(dout), .dout_valid(dout_valid), .dout_ready(1'b1)
            );
        end
    endgenerate

`ifdef SYNTHESIS
    // An output register on both edges keeps the clock off the general routing.
    ODDR clock_out (
        .C(pll_clk1), .CE(1'b1), .D1(1'b1), .D2(1'b0), .R(1'b0), .S(1'b0), .Q(tio_clkout)
    );
`else
    assign tio_clkout = pll_clk1;
`endif
endmodule

`default_nettype wire
