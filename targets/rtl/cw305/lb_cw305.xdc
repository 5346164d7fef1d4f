# Pins and timing of lb_cw305_top. The 35T and the 100T boards have the same pins.

# The SAM3U's bus.
set_property PACKAGE_PIN F5  [get_ports usb_clk]
set_property PACKAGE_PIN A4  [get_ports usb_rdn]
set_property PACKAGE_PIN C2  [get_ports usb_wrn]
set_property PACKAGE_PIN A3  [get_ports usb_cen]
set_property PACKAGE_PIN A5  [get_ports usb_trigger]
set_property PACKAGE_PIN A7  [get_ports {usb_data[0]}]
set_property PACKAGE_PIN B6  [get_ports {usb_data[1]}]
set_property PACKAGE_PIN D3  [get_ports {usb_data[2]}]
set_property PACKAGE_PIN E3  [get_ports {usb_data[3]}]
set_property PACKAGE_PIN F3  [get_ports {usb_data[4]}]
set_property PACKAGE_PIN B5  [get_ports {usb_data[5]}]
set_property PACKAGE_PIN K1  [get_ports {usb_data[6]}]
set_property PACKAGE_PIN K2  [get_ports {usb_data[7]}]
set_property PACKAGE_PIN F4  [get_ports {usb_addr[0]}]
set_property PACKAGE_PIN G5  [get_ports {usb_addr[1]}]
set_property PACKAGE_PIN J1  [get_ports {usb_addr[2]}]
set_property PACKAGE_PIN H1  [get_ports {usb_addr[3]}]
set_property PACKAGE_PIN H2  [get_ports {usb_addr[4]}]
set_property PACKAGE_PIN G1  [get_ports {usb_addr[5]}]
set_property PACKAGE_PIN G2  [get_ports {usb_addr[6]}]
set_property PACKAGE_PIN F2  [get_ports {usb_addr[7]}]
set_property PACKAGE_PIN E1  [get_ports {usb_addr[8]}]
set_property PACKAGE_PIN E2  [get_ports {usb_addr[9]}]
set_property PACKAGE_PIN D1  [get_ports {usb_addr[10]}]
set_property PACKAGE_PIN C1  [get_ports {usb_addr[11]}]
set_property PACKAGE_PIN K3  [get_ports {usb_addr[12]}]
set_property PACKAGE_PIN L2  [get_ports {usb_addr[13]}]
set_property PACKAGE_PIN J3  [get_ports {usb_addr[14]}]
set_property PACKAGE_PIN B2  [get_ports {usb_addr[15]}]
set_property PACKAGE_PIN C7  [get_ports {usb_addr[16]}]
set_property PACKAGE_PIN C6  [get_ports {usb_addr[17]}]
set_property PACKAGE_PIN D6  [get_ports {usb_addr[18]}]
set_property PACKAGE_PIN C4  [get_ports {usb_addr[19]}]
set_property PACKAGE_PIN D5  [get_ports {usb_addr[20]}]

# PLL1, and the 20-pin connector to the scope.
set_property PACKAGE_PIN N13 [get_ports pll_clk1]
set_property PACKAGE_PIN M16 [get_ports tio_clkout]
set_property PACKAGE_PIN T14 [get_ports tio_trigger]

set_property IOSTANDARD LVCMOS33 [get_ports *]
set_property CONFIG_VOLTAGE 3.3 [current_design]
set_property CFGBVS VCCO [current_design]

# The bus runs at 96 MHz. PLL1 may be set to anything up to 50 MHz.
create_clock -name usb -period 10.0 [get_ports usb_clk]
create_clock -name crypto -period 20.0 [get_ports pll_clk1]

# The clocks are unrelated. What crosses must arrive sooner than a synchroniser passes it on.
set_max_delay -datapath_only -from [get_clocks usb] -to [get_clocks crypto] 10.0
set_max_delay -datapath_only -from [get_clocks crypto] -to [get_clocks usb] 10.0

# NewAE gives no figures for the bus. Its own designs allow 2 ns for inputs, and leave outputs free.
set_input_delay -clock usb 2.0 [get_ports {usb_addr[*] usb_data[*] usb_rdn usb_wrn usb_cen}]
set_false_path -from [get_ports usb_trigger]
set_false_path -to [get_ports {usb_data[*] tio_clkout tio_trigger}]
