// The pins of the CW305's SAM3U, as a byte-wide bus on usb_clk.
//
// The SAM3U's firmware takes four cycles of its 96 MHz clock for a byte, and holds the address
// through all four:
//
//     cycle   0          1                  2          3
//     write   wrn low    wrn and cen low    wrn low
//     read               rdn and cen low    the same   the same; the byte is taken at the end
//
// Every input is registered. `read_data` must follow `address` one cycle later, and goes straight to
// the pins: as in NewAE's designs, a read passes two registers, which leaves it a cycle to spare.
// Reading must have no side effect. Nothing here needs a reset.
`default_nettype none

module lb_cw305_bus (
    input  wire        usb_clk,
    input  wire [20:0] usb_addr,
    inout  wire [7:0]  usb_data,
    input  wire        usb_rdn,
    input  wire        usb_wrn,
    input  wire        usb_cen,
    output reg  [20:0] address,
    output wire        write,
    output reg  [7:0]  write_data,
    input  wire [7:0]  read_data
);
    reg rdn, wrn, cen;

    assign write    = !wrn && !cen;
    assign usb_data = rdn ? 8'bz : read_data;

    always @(posedge usb_clk) begin
        address    <= usb_addr;
        write_data <= usb_data;
        rdn        <= usb_rdn;
        wrn        <= usb_wrn;
        cen        <= usb_cen;
    end
endmodule

`default_nettype wire
