<?xml version="1.0"?>
<!-- A table tennis ball in a 40 cm channel, which the servo holds at its middle. -->
<robot name="ball_beam">
  <link name="servo">
    <visual><origin xyz="0 0.025 -0.008"/><geometry><box size="0.020 0.026 0.034"/></geometry></visual>
  </link>

  <joint name="beam" type="continuous">
    <parent link="servo"/>
    <child link="beam"/>
    <axis xyz="0 1 0"/>
  </joint>

  <link name="beam">
    <inertial>
      <mass value="0.04"/>
      <inertia ixx="2e-6" iyy="5.4e-4" izz="5.4e-4" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><geometry><box size="0.4 0.02 0.01"/></geometry></visual>
  </link>

  <!-- The ball slides here. The bench's inertia_ratio makes up for its rolling. -->
  <joint name="ball" type="prismatic">
    <parent link="beam"/>
    <child link="ball"/>
    <origin xyz="0 0 0.022"/>
    <axis xyz="1 0 0"/>
    <limit lower="-0.18" upper="0.18" effort="0" velocity="5"/>
  </joint>

  <link name="ball">
    <inertial>
      <mass value="0.0027"/>
      <inertia ixx="7e-7" iyy="7e-7" izz="7e-7" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><geometry><sphere radius="0.02"/></geometry></visual>
  </link>
</robot>
