<?xml version="1.0" ?>
<!-- Made up for the tests, in the layout of `nvidia-smi -q -x`. -->
<nvidia_smi_log>
  <driver_version>550.90.07</driver_version>
  <gpu id="00000000:19:00.0">
    <product_name>Example GPU</product_name>
    <fb_memory_usage><total>81559 MiB</total><used>19818 MiB</used></fb_memory_usage>
    <utilization><gpu_util>100 %</gpu_util></utilization>
    <temperature><gpu_temp>41 C</gpu_temp></temperature>
    <processes><process_info><pid>4194305</pid></process_info></processes>
  </gpu>
  <gpu id="00000000:3B:00.0">
    <product_name>Example GPU</product_name>
    <fb_memory_usage><total>81559 MiB</total><used>N/A</used></fb_memory_usage>
    <clocks_event_reasons><clocks_event_reason_hw_slowdown>Active</clocks_event_reason_hw_slowdown></clocks_event_reasons>
    <ecc_errors><volatile><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>
  </gpu>
</nvidia_smi_log>
