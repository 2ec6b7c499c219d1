<system version="1">
  <!-- For the real NCCL, which would look in sysfs for the two simulated GPUs and not find them. -->
  <cpu numaid="0" affinity="ffffffff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="85">
    <pci busid="0000:10:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
    <pci busid="0000:11:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
  </cpu>
</system>
