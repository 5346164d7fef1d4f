// lb_cw305_top on its board, with the two directions of the data bus apart for cw305_bus.cpp.
`default_nettype none

module cw305_board #(
    parameter integer BINARY_SEARCH = 0
) (
    input  wire        usb_clk,
    input  wire [20:0] usb_addr,
    input  wire        usb_rdn,
    input  wire        usb_wrn,
    input  wire        usb_cen,
    input  wire        usb_trigger,
    input  wire [7:0]  host_data,
    output wire [7:0]  bus_data,
    output wire        contention,
    output wire        leaking,
    input  wire        pll_clk1,
    output wire        tio_clkout,
    output wire        tio_trigger
);
    wire [7:0] usb_data = usb_wrn ? 8'bz : host_data;

    assign bus_data   = usb_data;
    assign contention = !usb_wrn && !fpga.bus.rdn;
    assign leaking    = &fpga.runner.known_leak;

    lb_cw305_top #(.BINARY_SEARCH(BINARY_SEARCH)) fpga (
        .usb_clk(usb_clk), .usb_addr(usb_addr), .usb_data(usb_data),
        .usb_rdn(usb_rdn), .usb_wrn(usb_wrn), .usb_cen(usb_cen), .usb_trigger(usb_trigger),
        .pll_clk1(pll_clk1), .tio_clkout(tio_clkout), .tio_trigger(tio_trigger)
    );
endmodule

`default_nettype wire
